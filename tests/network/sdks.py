"""Each kind of call that the official SDKs' READMEs show, set up by the environment alone.

A call that spends tokens prints a line: the model's text, or how the meter should take it.
"""

import asyncio
import io
import os
import sys
from typing import Any


def with_openai() -> None:
    import openai

    client = openai.OpenAI()
    hello: Any = [{"role": "user", "content": "hello"}]
    response = client.responses.create(model="gpt-5", input="hello")
    print(response.output_text)
    client.responses.retrieve(response.id)
    events = client.responses.create(model="gpt-5", input="hello", stream=True)
    print(
        "".join(
            event.delta
            for event in events
            if event.type == "response.output_text.delta"
        )
    )
    client.responses.compact(model="gpt-5", previous_response_id=response.id)
    print("counted")
    print(
        asyncio.run(
            openai.AsyncOpenAI().responses.create(model="gpt-5", input="a")
        ).output_text
    )
    print(
        client.chat.completions.create(model="gpt-5", messages=hello)
        .choices[0]
        .message.content
    )
    chunks = client.chat.completions.create(model="gpt-5", messages=hello, stream=True)
    print(
        "".join(
            choice.delta.content or "" for chunk in chunks for choice in chunk.choices
        )
    )
    client.embeddings.create(model="text-embedding-3-small", input="hello")
    print("counted")
    client.images.generate(model="gpt-image-1", prompt="a cat")
    print("counted")
    audio = ("audio.wav", io.BytesIO(b"RIFF"), "audio/wav")
    print(
        client.audio.transcriptions.create(model="gpt-4o-transcribe", file=audio).text
    )

    assert [model.id for model in client.models.list()] == ["mock"]
    client.models.retrieve("org/name")
    assert not client.moderations.create(input="hello").results[0].flagged
    conversation = client.conversations.create().id
    client.conversations.items.create(conversation, items=hello)
    client.conversations.items.list(conversation)
    client.conversations.delete(conversation)
    file = client.files.create(file=("input.jsonl", b"{}"), purpose="user_data").id
    client.files.retrieve(file)
    client.files.delete(file)

    azure = openai.AzureOpenAI()
    print(
        azure.chat.completions.create(model="mine", messages=hello)
        .choices[0]
        .message.content
    )
    print(azure.responses.create(model="mine", input="hello").output_text)
    print(
        openai.BedrockOpenAI()
        .responses.create(model="openai.gpt-5", input="a")
        .output_text
    )


def with_anthropic() -> None:
    import anthropic

    assert "ANTHROPIC_API_KEY" not in os.environ
    hello: Any = [{"role": "user", "content": "hello"}]
    anthropic.Anthropic().messages.count_tokens(model="claude-opus-5-5", messages=hello)
    anthropic.Anthropic().models.list()
    clients: list[tuple[Any, str]] = [
        (anthropic.Anthropic(), "claude-opus-5-5"),
        (anthropic.AnthropicBedrock(), "us.anthropic.claude-opus-5-5-v1:0"),
        (
            anthropic.AnthropicBedrock(),
            "arn:aws:bedrock:us-east-1:1:inference-profile/mine",
        ),
        (
            anthropic.AnthropicVertex(access_token=os.environ["VERTEX_API_KEY"]),
            "claude-opus-5@1",
        ),
    ]
    for client, model in clients:
        print(
            client.messages.create(model=model, max_tokens=9, messages=hello)
            .content[0]
            .text
        )
        with client.messages.stream(
            model=model, max_tokens=9, messages=hello
        ) as stream:
            print(stream.get_final_text())
    foundry: Any = anthropic.AnthropicFoundry()
    print(
        foundry.messages.create(model="mine", max_tokens=9, messages=hello)
        .content[0]
        .text
    )


def with_google() -> None:
    from google import genai

    client: Any = genai.Client()
    model = "gemini-4-hydrogen"
    print(client.models.generate_content(model=model, contents="hello").text)
    print(
        "".join(
            c.text
            for c in client.models.generate_content_stream(model=model, contents="a")
        )
    )
    print(
        asyncio.run(
            client.aio.models.generate_content(model=model, contents="hello")
        ).text
    )
    print(client.chats.create(model=model).send_message("hello").text)
    interaction = client.interactions.create(model=model, input="hello")
    print(interaction.output_text)
    client.interactions.get(id=interaction.id)
    events = client.interactions.create(model=model, input="hello", stream=True)
    print(
        "".join(
            event.delta.text for event in events if event.event_type == "step.delta"
        )
    )
    client.models.embed_content(model="gemini-embedding-001", contents="hello")
    print("counted")

    assert client.models.count_tokens(model=model, contents="hello").total_tokens == 100
    client.models.list()
    client.models.get(model=model)
    file = client.files.upload(
        file=io.BytesIO(b"text"), config={"mime_type": "text/plain"}
    )
    client.files.get(name=file.name)
    client.files.delete(name=file.name)
    cache = client.caches.create(model=model, config={"contents": "hello"})
    print("cached")
    client.caches.get(name=cache.name)


def with_vertex() -> None:
    from google import genai

    client: Any = genai.Client()
    print(
        client.models.generate_content(model="gemini-4-hydrogen", contents="hello").text
    )
    client.models.compute_tokens(model="gemini-4-hydrogen", contents="hello")
    made = client.models.generate_images(model="imagen", prompt="a cat")
    print("uncounted")
    image = made.generated_images[0].image
    client.models.upscale_image(model="imagen", image=image, upscale_factor="x2")
    print("uncounted")
    shown = genai.types.RawReferenceImage(reference_id=1, reference_image=image)
    client.models.edit_image(model="imagen", prompt="a hat", reference_images=[shown])
    print("uncounted")
    client.tunings.tune(
        base_model="gemini-4-hydrogen", training_dataset={"gcs_uri": "gs://a/b"}
    )
    print("uncounted")
    client.tunings.list()
    client.operations.get(
        client.models.generate_videos(model="veo", source={"prompt": "a cat"})
    )
    print("uncounted")


def with_account() -> None:
    import openai
    from google import genai

    assert not list(openai.OpenAI().files.list(limit=20))
    client: Any = genai.Client()
    batch = client.batches.create(model="gemini-4-hydrogen", src="files/requests")
    print("uncounted")
    client.batches.get(name=batch.name)
    client.batches.list()
    client.batches.delete(name=batch.name)
    client.models.update(model="tunedModels/mine", config={"display_name": "new"})
    client.interactions.create(
        model="gemini-4-hydrogen", input="hello", background=True
    )
    print("uncounted")


def with_ollama() -> None:
    import ollama

    hello = [{"role": "user", "content": "hello"}]
    print(ollama.chat("qwen3:8b", hello).message.content)
    print(
        "".join(
            part.message.content or "" for part in ollama.chat("m", hello, stream=True)
        )
    )
    print(ollama.generate("qwen3:8b", "hello").response)
    ollama.embed("qwen3:8b", "hello")
    print("counted")


globals()[sys.argv[1]]()
