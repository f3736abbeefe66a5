"""The pipeline as a graph, laid out in columns: source fields, each layer of steps, then the row's values."""

from collections.abc import Mapping, Sequence
from typing import Any

from memobeam.recipe import layers

NODE_WIDTH, NODE_HEIGHT = 210, 48
COLUMN_GAP, ROW_GAP, HEADING = 96, 14, 32
MOST_OTHER_FIELDS = 8
Steps = Mapping[str, dict[str, Any]]


def pipeline_graph(steps: Steps, fields: Sequence[str]) -> dict[str, Any]:
    edges = [
        (f"step:{read}" if read in steps and read != name else f"field:{read}", f"step:{name}")
        for name, step in steps.items()
        for read in step["inputs"]
    ]
    read_fields = [start.removeprefix("field:") for start, _ in edges if start.startswith("field:")]
    others = [name for name in fields if name not in read_fields][:MOST_OTHER_FIELDS]
    step_layers = layers({name: step["inputs"] for name, step in steps.items()})
    outputs = [
        (name, output) for layer in step_layers for name in layer for output in _outputs(name, steps[name])
    ]
    edges += [(f"step:{name}", f"output:{output}") for name, output in outputs]
    columns = [
        [_node("field", name, "read by a step") for name in dict.fromkeys(read_fields)]
        + [_node("field", name, "copied; edits cost nothing") for name in others],
        *([_node("step", name, steps[name]["model"] or "Python") for name in layer] for layer in step_layers),
        [_node("output", output, steps[name]["kind"]) for name, output in outputs],
    ]
    for index, column in enumerate(columns):
        for row, node in enumerate(column):
            node.update(x=1 + index * (NODE_WIDTH + COLUMN_GAP), y=HEADING + row * (NODE_HEIGHT + ROW_GAP))
    nodes = {node["id"]: node for column in columns for node in column}
    return {
        "width": len(columns) * (NODE_WIDTH + COLUMN_GAP) - COLUMN_GAP + 2,
        "height": HEADING + max(map(len, columns)) * (NODE_HEIGHT + ROW_GAP),
        "node": {"width": NODE_WIDTH, "height": NODE_HEIGHT},
        "nodes": list(nodes.values()),
        "edges": [
            {"from": start, "to": end, "path": _curve(nodes[start], nodes[end])} for start, end in edges
        ],
    }


def _node(kind: str, name: str, detail: str) -> dict[str, Any]:
    return {"id": f"{kind}:{name}", "kind": kind, "name": name, "detail": detail}


def _outputs(name: str, step: dict[str, Any]) -> list[str]:
    schema = step["settings"].get("schema")
    properties = schema.get("properties", ()) if isinstance(schema, dict) else ()
    parts = {"classify": ["label"], "embed": ["chunks"]}.get(step["kind"], properties)
    return [f"{name}.{part}" for part in parts] or [name]


def _curve(start: dict[str, Any], end: dict[str, Any]) -> str:
    """An edge that skips a column runs along the gap between two rows, so that it crosses no node."""
    x, y, last_x, last_y = (
        start["x"] + NODE_WIDTH,
        start["y"] + NODE_HEIGHT // 2,
        end["x"],
        end["y"] + NODE_HEIGHT // 2,
    )
    bend, path = COLUMN_GAP // 2, f"M{x},{y}"
    if last_x - x > COLUMN_GAP:
        lane = last_y + (NODE_HEIGHT + ROW_GAP) // 2
        path += f" C{x + bend},{y} {x + bend},{lane} {x + COLUMN_GAP},{lane} H{last_x - COLUMN_GAP}"
        x, y = last_x - COLUMN_GAP, lane
    return f"{path} C{x + bend},{y} {x + bend},{last_y} {last_x},{last_y}"
