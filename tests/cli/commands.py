import click

from modelmake.cli import program


def every_command(command=program, words=()):
    """Each command and group, with the words that name it."""
    yield " ".join(words), command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from every_command(command.get_command(context, name), (*words, name))
