"""Reads of part of another action's output."""

from modelmake.core.inputs.reads.base import PathlessRead


class MemberRead(PathlessRead):
    """The hash of one member of an upstream output, or with None as the member, of all of it.

    Its parts are the place of the output among the action's arguments, and the member's name. Its value so
    depends on the action, and comes from `InputResolver.read_set`.
    """

    kind = "member"

    def is_harmless(self, root: str) -> bool:
        where, member = self.parts
        return isinstance(where, str) and isinstance(member, str | None)
