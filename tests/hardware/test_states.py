from mpplanner.graph.model import Graph, Kind, Node, Tensor
from mpplanner.hardware.candidates import offered_candidates
from mpplanner.hardware.loading import load_tpc


def test_state_leaves_in_the_choice_in_which_it_enters_and_is_not_fused_away():
    tensors = {name: Tensor(name, (1, 4)) for name in ("x", "total", "y")}
    tensors["kept"] = Tensor("kept", (1, 4), Kind.STATE)
    nodes = (
        Node("add", "add", ("x", "kept"), ("total",)),
        Node("relu", "relu", ("total",), ("y",)),
    )
    graph = Graph(tensors, nodes, ("x",), ("y",), states={"total": "kept"})
    found = offered_candidates(graph, load_tpc("c"))
    assert [choice.tensors for choice in found.activations] == [("x",), ("kept", "total"), ("y",)]
    assert len(found.fusions) == 2
