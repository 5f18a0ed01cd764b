"""A service that predicts, learns as outcomes arrive, and carries on after a restart or a crash.

python examples/service.py MODEL < requests.jsonl

It reads a JSON request from each line, and writes a JSON answer for each:

    {"record": {"carrier": "UA", "distance": 1400}}                        {"prediction": 7.2}
    {"record": {"carrier": "UA", "distance": 1400}, "y": 11, "row": 0}     {"learned": 1}

Outcomes are numbered from 0 by `row`. The model counts those that it has learned, so after a crash the sender may
repeat any part of its log: what was saved is skipped, and what was not is learned again.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import gdrs

SAVE_EVERY = 100  # outcomes


class Service:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model: Any = gdrs.load(path) if path.exists() else gdrs.GDRegressor(missing="learn", half_life="auto")

    @property
    def learned(self) -> int:
        return getattr(self.model, "n_samples_seen_", 0)

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if "y" not in request:
            return {"prediction": self.model.predict_one(request["record"]) if self.learned else None}
        if request["row"] > self.learned:
            raise ValueError(f"row {self.learned} is the next to learn: send the log again from there")
        if request["row"] == self.learned:
            self.model.learn_one(request["record"], request["y"])
            if self.learned % SAVE_EVERY == 0:
                self.save()
        return {"learned": self.learned}

    def save(self) -> None:
        """If this is cut short, the earlier file stays whole."""
        if self.learned:
            self.model.save(self.path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Answers a request on each line of its input.")
    parser.add_argument("model", type=Path, help="the model's file, which is made if it does not exist")
    service = Service(parser.parse_args().model)
    try:
        for line in sys.stdin:
            try:
                answer = service.answer(json.loads(line))
            except (KeyError, TypeError, ValueError) as error:  # A refused record leaves the model as it was.
                answer = {"error": f"{type(error).__name__}: {error}"}
            print(json.dumps(answer), flush=True)
    finally:
        service.save()


if __name__ == "__main__":
    main()
