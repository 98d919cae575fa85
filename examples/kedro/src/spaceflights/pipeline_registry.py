from kedro.pipeline import Node, Pipeline

from spaceflights.network import train
from spaceflights.scoring import evaluate
from spaceflights.tables import join_tables, split

OPTIONS = "params:model_options"


def register_pipelines() -> dict[str, Pipeline]:
    nodes = [
        Node(join_tables, ["shuttles", "companies", "reviews"], "flights", name="join"),
        Node(split, ["flights", OPTIONS], ["train_set", "test_set"], name="split"),
        # On a stack that has a cluster of this name, the tag puts the node there.
        Node(train, ["train_set", OPTIONS], "network", name="train", tags="t4"),
        Node(evaluate, ["network", "train_set", "test_set"], "scores", name="evaluate"),
    ]
    return {"__default__": Pipeline(nodes)}
