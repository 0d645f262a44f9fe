/** The values of the `format` keyword, as regular expressions. */

const DATE = "(?!0000)(\\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|" +
  "(0[13578]|1[02])-31)|(\\d\\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)";
const HOURS = "([01]\\d|2[0-3]):[0-5]\\d";
const TIME = `${HOURS}:[0-5]\\d(\\.\\d{1,9})?(Z|[+-]${HOURS})`;
const CLOCK = "T(\\d+H(\\d+M(\\d+S)?)?|\\d+M(\\d+S)?|\\d+S)";
const DURATION = `P((\\d+Y(\\d+M(\\d+D)?)?|\\d+M(\\d+D)?|\\d+D)(${CLOCK})?|${CLOCK}|\\d+W)`;

const HEX = "[0-9a-fA-F]";
const OCTET = "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)";
const IPV4 = `${OCTET}(\\.${OCTET}){3}`;
const GROUP = `${HEX}{1,4}`;
const groups = (most: number) => most ? `(${GROUP}(:${GROUP}){0,${most - 1}})?` : "";
const IPV6 = `(${GROUP}(:${GROUP}){7}|::([fF]{4}:)?${IPV4}|${
  Array.from({ length: 8 }, (_, left) => `${groups(left)}::${groups(7 - left)}`).join("|")
})`;
const LABEL = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
const HOSTNAME = `(?=.{1,253}$)${LABEL}(\\.${LABEL})*`;
const DOMAIN = `(${LABEL}\\.)+[a-zA-Z]{2,63}`;
const ATOM = "[\\w!#$%&'*+/=?^`{|}~-]+";
const EMAIL = `${ATOM}(\\.${ATOM})*@${DOMAIN}`;

/** RFC 3986. `more` are further characters for its paths. A web address must have a real host. */
function addresses(more = "") {
  const piece = (marks: string) => `([\\w.~!$&'()*+,;=${marks}${more}-]|%${HEX}{2})`;
  const host = `(([\\w-]+\\.)*[a-zA-Z][\\w-]*|${IPV4}|\\[${IPV6}\\])`;
  const port = "(:([1-5]?\\d{1,4}|6[0-4]\\d{3}|65[0-4]\\d\\d|655[0-2]\\d|6553[0-5]))?";
  const server = `//(${piece(":")}+@)?${host}${port}(/${piece(":@/")}*)?`;
  const end = `(\\?${piece(":@/?")}*)?(#${piece(":@/?")}*)?`;
  const other = `(?!(https?|ftp|wss?):)[a-z][a-z0-9+.-]*:((?!//)|//(?=/))${piece(":@/")}+`;
  const absolute = `([a-z][a-z0-9+.-]*:${server}|${other})${end}`;
  const relative = `(${server}|(?!//)${piece("@")}*(/${piece(":@/")}*)?)${end}`;
  return { absolute, any: `${absolute}|${relative}` };
}
const [URI, IRI] = [addresses(), addresses("\\u00a1-\\ud7ff")];
const VARIABLE = "\\w+(\\*|:[1-9]\\d{0,3})?";

const POINTER = "(/([^~/]|~[01])*)*";
const BASE64 = "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?";
const NETWORK4 = `${OCTET}(\\.0\\.0\\.0/8|\\.${OCTET}(\\.0\\.0/16|\\.${OCTET}\\.0/24))|${IPV4}/32`;
const NETWORK6 = "([0-9a-f]{1,4}:){1,4}:/64";
const uuid = (version = HEX, variant = HEX) =>
  `${HEX}{8}-${HEX}{4}-${version}${HEX}{3}-${variant}${HEX}{3}-${HEX}{12}`;

/** A regular expression whose groups nest at most so deep. */
function regex(depth: number): string {
  const escape = "\\\\[dswDSWnrt^$.*+?()[\\]{}|/\\\\]";
  const member = `a-[f-z]|A-[F-Z]|[01]-[1-9]|[^[\\]\\\\-]|${escape}`;
  const group = depth ? `|\\((\\?:)?${regex(depth - 1)}\\)` : "";
  const atom = `[^^$*+?()[\\]{}|\\\\]|${escape}|\\[(?!\\^\\])(${member})+-?\\]${group}`;
  return `((${atom})(([*+?]|\\{\\d{1,3},?\\}|\\{([01],[1-9]|\\d,[1-9]\\d)\\d?\\})\\??)?|[$^|])*`;
}

/** For each format, the ordinary part of what it allows. Any other format is a mere note. */
export const FORMATS = new Map(Object.entries({
  date: DATE,
  time: TIME,
  "date-time": `${DATE}T${TIME}`,
  duration: DURATION,
  email: EMAIL,
  hostname: HOSTNAME,
  uri: URI.absolute,
  "uri-reference": URI.any,
  uuid: uuid(),
  ipv4: IPV4,
  ipv6: IPV6,
  path: "[^\\0]*",
  "idn-email": EMAIL,
  "idn-hostname": HOSTNAME,
  url: URI.absolute,
  iri: IRI.absolute,
  "iri-reference": IRI.any,
  "uri-template":
    `([\\w!#$&()*+,./:;=?@[\\]~-]|%${HEX}{2}|\\{[+#./;?&]?${VARIABLE}(,${VARIABLE})*\\})*`,
  "json-pointer": POINTER,
  "relative-json-pointer": `(0|[1-9]\\d*)(#|${POINTER})`,
  regex: regex(2),
  byte: BASE64,
  base64: BASE64,
  "name-email": `[A-Za-z]+( [A-Za-z]+)* <${EMAIL}>|${EMAIL}`,
  fraction: "-?\\d+(/[1-9]\\d*)?",
  ipv4interface: `${IPV4}/(3[0-2]|[12]?\\d)`,
  ipv4network: NETWORK4,
  ipv6network: NETWORK6,
  ipvanynetwork: `${NETWORK4}|${NETWORK6}`,
  ipvanyaddress: `${IPV4}|${IPV6}`,
  ...Object.fromEntries([1, 3, 4, 5, 6, 7, 8].map((n) => [`uuid${n}`, uuid(`${n}`, "[89abAB]")])),
}));
