"""Records the prompts that Ollama makes of some Modelfiles, as the tests' oracle.

Run from the project's folder, with `ollama` on the PATH. It starts a server of its own.
    python lib/runtimes/gguf/testdata/record_ollama.py
"""
import json, os, pathlib, socket, subprocess, tempfile, time, urllib.request

WRITE = """import { tinyGguf } from "./lib/runtimes/gguf/testing.ts";
console.log(await tinyGguf(Deno.args[0], "llama"));"""
TURNS = """{{- $lastUser := -1 }}{{/* a comment }} */}}
{{- range $i, $m := .Messages }}{{ if eq $m.Role "user" }}{{ $lastUser = $i }}{{ end }}{{ end -}}
{{ with .System }}<{{ . }}>{{ else }}<none>{{ end }}
{{ range $i, $_ := .Messages }}
{{- $last := eq (len (slice $.Messages $i)) 1 }}
{{- if eq .Role "system" "tool" }}{{ continue }}
{{- else if and (eq .Role "user") (ge $i $lastUser) }}{{ printf "%d: %s\\n" $i .Content }}
{{- else if .Role | ne "user" }}A {{ json .Content }} {% "}}
{{ else }}U {{ (index $.Messages 0).Role }} {{ `}}` }}{{ .Content }}{{ end }}
{{- if $last }}A{{ break }}{{ end }}{{ end }}"""
MODELS = {
    "turns": {"template": TURNS, "system": "Be brief."},
    "exchanges": {
        "template": "{{ if .System }}[{{ .System }}] {{ end }}{{ if .Prompt }}Q: {{ .Prompt }}\n{{ end }}A: {{ .Response }}<end>\n",
        "system": "Be brief.",
        "messages": [{"role": "user", "content": "2+2"}, {"role": "assistant", "content": "4"}],
    },
    "prompt": {"template": "{{ .System }}Say: {{ .Prompt }} "},
}
CHATS = [
    [("user", "Hi")],
    [("system", "Be kind."), ("user", "Hi"), ("assistant", 'Say "é"'), ("user", "Why"), ("user", "not?")],
    [("user", "Hi"), ("assistant", "Yes"), ("system", "Now rhyme."), ("user", "Go")],
]

with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    host = f"127.0.0.1:{probe.getsockname()[1]}"
    probe.close()
    env = {**os.environ, "OLLAMA_HOST": host, "OLLAMA_MODELS": f"{folder}/store", "OLLAMA_NO_CLOUD": "1"}
    gguf = subprocess.check_output(["deno", "eval", WRITE, folder], text=True).strip()
    server = subprocess.Popen(["ollama", "serve"], env={**env, "HOME": folder}, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)

    def post(route, body):
        request = urllib.request.Request(f"http://{host}/api/{route}", json.dumps({**body, "stream": False}).encode())
        return json.load(urllib.request.urlopen(request))

    try:
        while subprocess.run(["ollama", "list"], env=env, capture_output=True).returncode:
            time.sleep(0.5)
        pathlib.Path(folder, "Modelfile").write_text(f"FROM {gguf}\n")
        subprocess.run(["ollama", "create", "base", "-f", f"{folder}/Modelfile"], env=env, check=True, capture_output=True)
        chats = [[{"role": role, "content": content} for role, content in chat] for chat in CHATS]
        for name, model in MODELS.items():
            post("create", {"model": name, "from": "base", **model})
            asked = [{"model": name, "messages": chat, "_debug_render_only": True} for chat in chats]
            model["prompts"] = [post("chat", body)["_debug_info"]["rendered_template"] for body in asked]
        version = json.load(urllib.request.urlopen(f"http://{host}/api/version"))["version"]
    finally:
        server.terminate()
        server.wait()
recorded = {"ollama": version, "chats": chats, "models": MODELS}
pathlib.Path(__file__).with_name("ollama.json").write_text(json.dumps(recorded, ensure_ascii=False) + "\n")
