"""A site's settled decisions as a log. It loads pandas, and so is imported late."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fedgym.core.observations import Encoder
from fedgym.data.logs.log import Log
from fedgym.data.tables.ranking import SHOWN
from fedgym.service.decisions import Shown


def log_of(rewarded: Iterable[tuple[str, float, float, Shown]], encoder: Encoder) -> Log | None:
    if not (rows := list(rewarded)):
        return None
    keys, times, rewards, shown = zip(*rows, strict=True)
    items, x, actions, chances, legal, noted = zip(*shown, strict=True)
    ids = np.array([[_number(*each)] * 2 for each in zip(keys, items, strict=True)], np.uint64)
    moments = pd.to_datetime(pd.Series(times).where(np.array(times) > 0), unit="s", utc=True)
    versions = [each.get("version") for each in noted]
    details = pd.DataFrame({"id": keys, "time": moments, "version": versions})
    details = details.join(pd.DataFrame([each.get("scores", {}) for each in noted]))
    cells = pd.DataFrame([each.get("cells", {}) for each in noted], dtype=object)
    if (schema := encoder.task.schema) and schema.items is not None:
        cells[SHOWN] = [each["k"] for each in noted]
        columns = np.array(items, object), np.array(rewards), np.array(chances)
        return Log(cells, *columns, ids=ids, details=details)
    observations = encoder.decode(np.array(x), masks := np.array(legal))
    columns = np.add(actions, encoder.first_action), np.array(rewards), np.array(chances)
    return Log(
        observations, *columns, masks=masks, schema=schema, ids=ids, details=details, _cells=cells
    )


def _number(key: str, item: str) -> int:
    return int((hashlib.sha256(f"{key} {item}".encode()).hexdigest() if item else key)[:16], 16)
