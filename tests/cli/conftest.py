import pytest

from plframe_eval.cli import main


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder: its output, or with `fails=True` its one line of error."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))

    def run(*arguments, fails=False):
        status = main(arguments)
        out, err = capsys.readouterr()
        assert (status, out if fails else err, err.count("\n")) == (fails, "", fails)
        assert list((tmp_path / "temporary").iterdir()) == []
        return err if fails else out

    return run
