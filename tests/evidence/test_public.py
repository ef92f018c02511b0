"""What may be published of an error."""

import errno
import json
import logging

import pytest

import draftgate
from draftgate.decoding.draft import MalformedDraftError
from draftgate.drafters.function import FunctionDrafter
from draftgate.errors import ConfigError, InputError, ServerError, UnsupportedError
from draftgate.evidence.public import public_line
from draftgate.evidence.starts import Start
from draftgate.evidence.store import Store
from draftgate.targets.checkpoint import load_config

CANARY = "Zanzibar"
TEXTS = [
    CANARY,
    f"{CANARY}.",
    f"the dose of   {CANARY} isn't 'known'\nto {CANARY}'s nurse",
    f"\n\n« {CANARY} » 処方 {CANARY}",
]


def raised(code, package="draftgate.study", **names):
    """The error that `code` raises, if it is a module of `package`."""
    kinds = {one.__name__: one for one in (ConfigError, InputError, ServerError, UnsupportedError)}
    with pytest.raises(Exception) as caught:  # noqa: PT011
        exec(compile(code, "module.py", "exec"), {"__package__": package, **kinds, **names})
    assert CANARY in str(caught.value)
    return caught.value


def foreign(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize("kind", ["KeyError", "ConfigError", "InputError", "ServerError"])
def test_of_other_codes_error_only_the_class_and_place_are_public_whatever_the_class(kind):
    line = public_line(raised(f"raise {kind}('{CANARY}')", package="mine"))
    assert line.startswith(f"{kind} in <module> (module.py:1); its text is private")
    assert CANARY not in line


def test_a_built_in_that_fails_in_our_code_is_foreign():
    code = f"try: int('{CANARY}')\nexcept ValueError as e: raise ConfigError(f'seed: {{e}}')"
    assert public_line(raised(code)).startswith("seed: [ValueError; ")
    assert CANARY not in public_line(raised(f"{{}}['{CANARY}']"))


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("kind", [RuntimeError, KeyError, ConfigError])
@pytest.mark.parametrize("link", ["from error", "from None"])
@pytest.mark.parametrize(
    "quoted",
    [
        "str(error)",
        "repr(error)",
        "error.args[0]",
        "' '.join(str(error).split())",
        "str(error).strip().splitlines()[0]",
        "str(error).rstrip('.')",
        "str(error)[:27]",
    ],
)
def test_our_refusal_keeps_its_own_words_and_loses_those_that_it_quotes(text, kind, link, quoted):
    code = (
        "try: fail()\n"
        "except Exception as error:\n"
        f"    raise UnsupportedError('the model cannot be loaded: ' + {quoted}) {link}"
    )
    line = public_line(raised(code, fail=foreign(kind(text))))
    assert line.startswith("the model cannot be loaded: ")
    assert f"[{kind.__name__}; its text is private" in line
    assert not [word for word in (CANARY, "dose", "処方") if word in line]


def test_a_refusal_that_quotes_nothing_of_its_cause_is_whole():
    code = f"try: fail()\nexcept OSError as e: raise ConfigError('no {CANARY} here') from e"
    assert public_line(raised(code, fail=foreign(OSError("it is not here")))) == f"no {CANARY} here"


@pytest.mark.parametrize(
    ("inner", "public"),
    [
        (f"ServerError('it stopped', '{CANARY}')", "arm: it stopped"),
        (f"InputError(\"no column '{CANARY}'\")", "arm: no column '…'"),
    ],
)
def test_what_is_private_in_one_of_our_errors_stays_so_in_another(inner, public):
    code = f"try: raise {inner}\nexcept Exception as e: raise ConfigError(f'arm: {{e}}')"
    assert public_line(raised(code)) == public


def test_the_frameworks_words_about_a_checkpoint_are_private(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": CANARY}))
    with pytest.raises(draftgate.DraftgateError, match=CANARY) as caught:
        load_config(tmp_path)
    assert public_line(caught.value).startswith(str(tmp_path))
    assert CANARY not in public_line(caught.value)


def test_a_full_disk_is_named_without_the_file():
    line = public_line(OSError(errno.ENOSPC, CANARY, CANARY))
    assert line.startswith("the disk is full;")
    assert CANARY not in line


@pytest.mark.parametrize(
    ("error", "said"), [(f"KeyError: '{CANARY}'", "KeyError; "), (f"mine: {CANARY}", "an error; ")]
)
def test_an_earlier_versions_record_of_an_error_gives_only_its_class(tmp_path, error, said):
    store = Store(tmp_path)
    Start(at="", upstream={}, error=error).write(store.folder("job", "key", 1), 1)
    standing = store.standing("job", "key")
    assert (standing.state, standing.reason.startswith(said)) == ("failed", True)
    assert CANARY not in standing.reason


def test_a_rounds_note_has_none_of_a_drafters_own_words(caplog):
    def propose(history, limit):
        raise MalformedDraftError(CANARY)

    target = draftgate.load_target("builtin:tiny")
    with caplog.at_level(logging.WARNING):
        result = draftgate.generate(target, [5, 6], 4, drafter=FunctionDrafter(propose))
    assert result.rounds[0].note.startswith("proposal rejected: MalformedDraftError in propose")
    assert (CANARY in repr(result), CANARY in caplog.text) == (False, True)
