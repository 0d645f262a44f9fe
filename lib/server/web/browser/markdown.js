// A model's text as elements. HTML in it stays text, and nothing in it loads anything.
const parser = new marked.Marked({
  breaks: true,
  tokenizer: { html() {}, tag() {} },
  renderer: {
    image({ href, text }) {
      return this.link({ href, tokens: [{ type: "text", text: text || href }] });
    },
    checkbox: ({ checked }) => checked ? "☑ " : "☐ ",
  },
});

const SANITIZING = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul"
      .split(" "),
  ALLOWED_ATTR: ["href", "start", "align"],
  ADD_URI_SAFE_ATTR: ["start", "align"],
  ALLOWED_URI_REGEXP: /^(https?|mailto):/i,
  RETURN_DOM_FRAGMENT: true,
};

globalThis.renderMarkdown = (text) => {
  const fragment = DOMPurify.sanitize(parser.parse(text), SANITIZING);
  for (const link of fragment.querySelectorAll("a[href]")) {
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
  }
  return fragment;
};
