"""Uses a server through OpenAI's Python client, and prints what it got. Takes the base URL."""
import json, sys

from openai import OpenAI, pydantic_function_tool
from pydantic import BaseModel


class weather(BaseModel):
    city: str


client = OpenAI(base_url=sys.argv[1], api_key="none")
chat = client.chat.completions
ask = lambda text: {"model": "scripted", "messages": [{"role": "user", "content": text}]}

request = {**ask("Forecast"), "tools": [pydantic_function_tool(weather)]}
called = chat.parse(**request).choices[0].message
results = [{"role": "tool", "tool_call_id": call.id, "content": "dry"} for call in called.tool_calls]
request["messages"] += [called, *results]
with client.responses.stream(model="scripted", input="Hello") as stream:
    responded = stream.get_final_response().output_text

print(json.dumps({
    "chat": chat.create(**ask("Hello")).choices[0].message.content,
    "stream": "".join(c.choices[0].delta.content or "" for c in chat.create(**ask("Hello"), stream=True)),
    "responded": responded,
    "cities": [call.function.parsed_arguments.city for call in called.tool_calls],
    "afterTools": chat.create(**request).choices[0].message.content,
    "object": chat.parse(**ask("Where"), response_format=weather).choices[0].message.parsed.model_dump(),
    "vector": client.embeddings.create(model="embedder", input=sys.argv[2]).data[0].embedding,
}))
