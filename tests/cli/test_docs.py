import re

from support.spec_reference import PAGE, expected_page

from mrflearn.cli import main


def test_the_spec_reference_matches_the_code():
    assert PAGE.read_text("utf-8") == expected_page(), "run: python tests/support/spec_reference.py"


def test_every_key_is_explained():
    assert not re.findall(r"^.*\|  \|$", PAGE.read_text("utf-8"), re.MULTILINE)


def test_the_command_reference_names_every_command_and_option():
    page = PAGE.with_name("commands.md").read_text("utf-8")
    for name, command in main.commands.items():
        assert f"mrflearn {name} " in page
        for option in command.params:
            assert option.param_type_name == "argument" or any(flag in page for flag in option.opts)
