"""Records what Transformers makes of small templates, and of those in llama.cpp's source.

    python lib/chat/testdata/record.py LLAMA_CPP/models/templates
"""
import hashlib
import json
import sys
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

from transformers.utils.chat_template_utils import render_jinja_template

VALUES = """{"n": 1187654321987654321, "d": {"b": 1.0, "10": [true, null, "it's é"], "2": {}},
  "rows": [{"k": "b", "v": 2}, {"k": "A", "v": 1}, {"k": "c"}], "s": "\\n a,b,c \\n"}"""
SMALL = [
    "{{ n }} {{ n | tojson }} {{ n | string }} {{ 'x' ~ n }} {{ n is integer }} {{ d.b is float }}",
    "{{ d }} {{ d | string }} {{ d['10'][1] }} {{ d['10'][0] }} {{ missing }}|",
    "{{ d | tojson }} {{ d | tojson(indent=2) }} {{ d | tojson(ensure_ascii=true, sort_keys=true) }}",
    "{{ d | tojson(separators=(',', ':')) }} {% for k, v in d.items() %}{{ k }}{% endfor %}",
    "{{ d | dictsort | map('first') | join('-') }} {{ d.keys() | list }} {{ d.get('x') }}",
    "[{{ s.strip('\\n') }}|{{ s.lstrip() }}|{{ s.rstrip('\\n c') }}|{{ s | trim | upper }}]",
    "{{ s.split(',', 1) }} {{ 'a  b c '.split() }} {{ 'a  b c '.split(none, 1) }}",
    "{{ s.replace(',', '$&', 1) }} {{ '{}:{{{}}}'.format(1, 'b') }} {{ '-'.join(['a', 'b']) }}",
    "{{ 'abcde'[::-1] }} {{ 'abcde'[3:0:-2] }} {{ 'abcde'[-2:] }} {{ [1, 2, 3][:-1] }} {{ '𓀀b'[1] }}",
    "{{ rows | selectattr('v', 'defined') | map(attribute='k') | list }}",
    "{{ rows | sort(attribute='k') | map(attribute='v', default=0) | list }}",
    "{{ rows | rejectattr('k', 'in', ['A']) | list | length }} {{ [3, 0, 1] | select | min }}",
    "{% for r in rows %}{{ r.k }}{% if r.v %}{% continue %}{% endif %}!{% endfor %}",
    "{% for r in rows %}{{ x }}{% set x = r.k %}{% if loop.index == 2 %}.{% break %}{% endif %}{% endfor %}",
    "{% for r in rows if r.v %}{{ loop.revindex }}{{ loop.last }}{% endfor %}{% for r in missing %}{% else %}-{% endfor %}",
    "{% set ns = namespace(t=0) %}{% for i in range(5, 0, -2) %}{% set ns.t = ns.t + i %}{% endfor %}{{ ns.t }}",
    "{% macro m(a, b=2) %}{{ a }}{{ b }}{{ caller() }}{% endmacro %}{% call m(1) %}c{% endcall %}",
    "{% set t %} a\nb{% endset %}{% filter upper %}{{ t | indent(2, true) }}{% endfilter %}",
    "{{ {1: 'a', 2: 'b'}[2] }} {{ [1] == [1] }} {{ ['a'] in [['a']] }} {{ '1' == 1 }} {{ -7 % 3 }} {{ '-' * 3 }}",
    "{{ d is iterable }} {{ none is iterable }} {{ none | default('x') }} {{ '' | default('x', true) }}",
]

PARAMETERS = {
    "type": "object",
    "properties": {
        "port": {"type": "string", "description": "It's é", "enum": ["Brest", "Cork"]},
        "2": {"type": "integer", "description": "Id", "default": None, "maximum": 2**63 - 1},
        "1": {"type": "array", "items": {"type": "object", "properties": {"k": {"type": "boolean"}}}},
    },
    "required": ["port"],
    "additionalProperties": False,
}
UNIONS = {"type": "object", "properties": {
    "a": {"type": ["integer", "null"], "description": "A"},
    "b": {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/b"}]},
}}
ARGUMENTS = {"port": "Brest", "2": 1187654321987654321, "1": [{"k": True}], "x": None, "y": 0.5}


def message(role, content, **more):
    return {"role": role, "content": content, **more}


def chat(messages, parameters=None, **more):
    function = {"name": "tide", "description": "Tides", "parameters": parameters}
    tools = parameters and [{"type": "function", "function": function}]
    return {"messages": messages, "tools": tools, "documents": None, "add_generation_prompt": True, **more}


CALL = {"id": "abcdefgh1", "type": "function", "function": {"name": "tide", "arguments": ARGUMENTS}}
CHATS = [
    chat([message("system", " S\n"), message("user", " Q\n"),
          message("assistant", "  A\n", reasoning_content="\n R \n"), message("user", "Q2")]),
    chat([message("user", "Q"), message("assistant", "<think>\n R\n</think>\n\n A"),
          message("user", "Q2")], enable_thinking=True),
    chat([message("user", "Q")], UNIONS, enable_thinking=False),
    chat([message("system", "S"), message("user", "Q"),
          message("assistant", " x", reasoning_content=" R ", tool_calls=[CALL]),
          message("tool", "T", name="tide", tool_call_id=CALL["id"])], PARAMETERS),
]


def render(template, messages=(), **variables):
    with patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime(2025, 3, 7)
        texts, _ = render_jinja_template([list(messages)], chat_template=template, bos_token="<s>",
                                         eos_token="</s>", **variables)
    return texts[0]


def sha1(template, variables):
    try:
        text = render(template, **variables)
    except Exception:
        return None
    # Jinja escapes as HTML what is added to a `safe` string. Lathe does not copy that.
    return None if "&#34;" in text else hashlib.sha1(text.encode()).hexdigest()[:8]


Path(__file__).with_name("transformers.json").write_text(json.dumps({
    "values": VALUES,
    "small": {template: render(template, **json.loads(VALUES)) for template in SMALL},
    "chats": [json.dumps(each) for each in CHATS],
    "sha1": {path.name: [sha1(path.read_text(), each) for each in CHATS]
             for path in sorted(Path(sys.argv[1]).glob("*.jinja"))},
}, ensure_ascii=False) + "\n")
