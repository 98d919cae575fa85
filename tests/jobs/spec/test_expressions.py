from hypothesis import given
from hypothesis import strategies as st

from jobs.spec import expressions
from jobs.spec.expressions import Slot

TEXT = st.text(" \n{}[]-.\"'ab", max_size=6).map(lambda text: f" {text} ".replace("]]", "] "))
NAMES = st.sampled_from(["a", "b", "c_1"])
PIECES = st.lists(st.tuples(TEXT, NAMES, st.sampled_from(["", " "]), st.booleans()), max_size=5)


@given(PIECES, st.sets(NAMES))
def test_a_command_is_read_as_the_pieces_that_it_was_made_of(pieces, given_inputs):
    command = expected = ""
    for text, name, space, optional in pieces:
        piece = f"{text}${{{{{space}inputs.{name}{space}}}}}"
        command += f"$[[{piece}]]" if optional else piece
        # Each value is itself a slot, which a second pass would fill again.
        expected += f"{text}{Slot('outputs', name)}" if not optional or name in given_inputs else ""
    assert list(expressions.malformed(command)) == []
    resolved = expressions.resolve_optional(command, given_inputs)
    assert (
        expressions.substitute(resolved, lambda slot: str(Slot("outputs", slot.name))) == expected
    )
