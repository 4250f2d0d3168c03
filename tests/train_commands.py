"""Running the training commands in the test's process, on the tiny backbone."""

from tiny_backbone import backbone_flags
from typer.testing import CliRunner

from sptnet.cli.app import app

TINY = ["precision=float32", "batch_size=16", "last_block.epochs=2", "alternation.k=2"]
TINY += ["all_blocks.steps=6"]


def flags(folder, *assignments):
    return backbone_flags(folder) + [part for text in assignments for part in ("--set", text)]


def call(*arguments):
    """Run a command in this process, which has already imported torch."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
