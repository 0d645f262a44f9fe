// ONNX Runtime reports to its makers unless this is set when it starts. Import this before it.
Deno.env.set("ORT_DISABLE_TELEMETRY", Deno.env.get("ORT_DISABLE_TELEMETRY") ?? "1");
