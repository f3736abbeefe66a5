from memobeam.cli.command import Command

COMMANDS: list[Command] = []
