#!/usr/bin/env python3
"""Prints src/egress/model/prices.toml from the list prices that LiteLLM records.

scripts/update_prices.py VERSION path/to/litellm/model_prices_and_context_window_backup.json
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

# A maker's models go by their bare names, and a host's as PROVIDER/MODEL.
MAKERS = ["anthropic", "gemini", "openai"]
HOSTS = {name: name for name in ["cerebras", "deepseek", "groq", "minimax", "mistral"]}
HOSTS |= {"moonshot": "moonshot", "together_ai": "together", "xai": "xai", "zai": "zai"}
MODES = [
    "chat",
    "responses",
    "completion",
    "embedding",
    "image_generation",
    "audio_transcription",
]
PER_TOKEN = {
    "input": "input_cost_per_token",
    "cached": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "audio_input": "input_cost_per_audio_token",
    "image_input": "input_cost_per_image_token",
    "output": "output_cost_per_token",
    "audio_output": "output_cost_per_audio_token",
    "image_output": "output_cost_per_image_token",
}
USUAL_MAX_OUTPUT = 128 << 10
# Models that LiteLLM lacks, each with the one whose rates it has by genai-prices 0.4.2.
SAME_RATES = {
    "claude-opus-5-6": "claude-opus-5-5",
    "claude-sonnet-5-6": "claude-sonnet-5-5",
}


def table(fields: dict[str, Any]) -> str:
    def show(value: Any) -> str:
        return table(value) if isinstance(value, dict) else f"{value:.7g}"

    return (
        "{ "
        + ", ".join(f"{name} = {show(value)}" for name, value in fields.items())
        + " }"
    )


def price(model: dict[str, Any]) -> dict[str, Any] | None:
    fields: dict[str, Any] = {
        k: model[v] * 1e6 for k, v in PER_TOKEN.items() if model.get(v)
    }
    if model["mode"] == "audio_transcription" and model.get("input_cost_per_second"):
        fields = (
            {"input": 0, "output": 0}
            | fields
            | {"second": model["input_cost_per_second"]}
        )
    if "input" not in fields:
        return None
    # An image model's reply may not say which of its output is the image.
    fields.setdefault("output", fields.get("image_output", 0))
    for name in ["audio_input", "image_input", "audio_output", "image_output"]:
        if fields.get(name) == fields[name.split("_")[1]]:
            del fields[name]

    def factor(kind: str, suffix: str) -> float:
        plain = model.get(f"{kind}_cost_per_token")
        return (
            float(model.get(f"{kind}_cost_per_token_{suffix}", plain) / plain)
            if plain
            else 1
        )

    for key in model:
        if found := re.fullmatch(r"input_cost_per_token_(above_(\d+)k_tokens)", key):
            factors = {kind: factor(kind, found[1]) for kind in ["input", "output"]}
            fields["long"] = {"above": int(found[2]) * 1000} | factors
    tiers = {tier: factor("input", tier) for tier in ["flex", "priority", "ultrafast"]}
    special = model.get("provider_specific_entry", {})
    # OpenAI also calls its priority tier `fast`.
    is_openai = model["litellm_provider"] == "openai"
    tiers["fast"] = special.get("fast", tiers["priority"] if is_openai else 1)
    others = {
        "tiers": {tier: value for tier, value in tiers.items() if value != 1},
        "regional": special.get("us"),
        "search": model.get("search_context_cost_per_query", {}).get(
            "search_context_size_medium"
        ),
    }
    if model.get("max_output_tokens", 0) > USUAL_MAX_OUTPUT:
        others["max_output"] = model["max_output_tokens"]
    return fields | {name: value for name, value in others.items() if value}


def main() -> None:
    version, path = sys.argv[1:]
    lines: dict[str, str] = {}
    for key, model in json.loads(Path(path).read_text()).items():
        provider = model.get("litellm_provider")
        if provider not in [*MAKERS, *HOSTS] or model.get("mode") not in MODES:
            continue
        name = key.removeprefix(f"{provider}/")
        is_variant = name.startswith("ft:") or (provider in MAKERS and "/" in name)
        if not is_variant and (fields := price(model)):
            lines[name if provider in MAKERS else f"{HOSTS[provider]}/{name}"] = table(
                fields
            )
    lines = {new: lines[old] for new, old in SAME_RATES.items()} | lines
    print(
        f"# List prices in US dollars, as LiteLLM {version} records them. `Price` in prices.rs"
    )
    print("# describes each field, and scripts/update_prices.py writes this file.\n")
    for name, line in sorted(lines.items()):
        # A dated name falls back to the undated one.
        undated = re.sub(r"-20\d\d-?\d\d-?\d\d$", "", name)
        if undated == name or lines.get(undated) != line:
            print(f'"{name}" = {line}')


if __name__ == "__main__":
    main()
