"""The library's messages in the command's terms."""

import re

_ARGUMENTS = (
    "by|ci|cluster|decimal_comma|encoding|memory_limit|missing|pos_label|query|sample_weight|seed|separator|skip_rows"
    "|spill_dir|task|threshold"
)
_PHRASES = {
    r"^(evaluate|metrics?|report|save): ": "",
    r"pe\.metric\(\.\.\., (\w+)=(\.\.\.)?\)": r"--metric NAME,\1=VALUE",
    r"pass average=\.": "pass --task multiclass.",
    r"(?<![^ ])average=(?= (has|and|have) )": "--task multiclass",
    r"^(ci|seed)(?= must)": r"--\1",
    r"(?<![^ ])memory_limit(?=[ ,;])": "--memory-limit",
    r"Pass \{name: scores\} to name them": "Pass each --score once",
    r", or pass an expression with \.alias\(\)": "",
    r"Pass that option to evaluate.*": "Only the library's evaluate gives a row for each class.",
    r"Polars needs that much to run the query.*": "Very large Parquet row groups can need that much.",
}


def for_command(message: str) -> str:
    """The message with its arguments spelled as options. What it quotes, such as a path, is left as it is."""
    parts = re.split(r'("[^"]*")', message)
    parts[::2] = map(_reworded, parts[::2])
    return "".join(parts)


def _reworded(text: str) -> str:
    for pattern, replacement in _PHRASES.items():
        text = re.sub(pattern, replacement, text)
    text = re.sub(rf"(?<![^ ])({_ARGUMENTS})=", lambda found: f"--{found[1].replace('_', '-')} ", text)
    return re.sub(r"(--[a-z-]+) (?= |[.,](?!\d))", r"\1", text)
