"""How the command reads the partner's file."""

import pytest

from harness import Database

CLEAN = "name,email\nAnn,ann@x.org\n"


@pytest.fixture
def emails(db: Database) -> Database:
    db.offer("email text", [["ann@x.org"], ["cy@x.org"]], "(email)")
    return db


def test_the_same_table_in_other_forms_gives_the_same_answer(emails: Database) -> None:
    for file in [
        "name,email\nAnn,ann@x.org\nBo,bo@x.org\n",
        "name,email\nBo,bo@x.org\nAnn,ann@x.org",
        '"name","email"\n"Ann","ann@x.org"\n',
        '\ufeff"name",email\r\nAnn,ann@x.org\r\n\r\n',
        "name,email\rAnn,ann@x.org\r",
        "\n,\nname,email\n\n  \n,\nAnn,ann@x.org\n\n",
        "name;email\nAnn;ann@x.org\n",
        "name\temail\nAnn\tann@x.org\n",
    ]:
        outcome = emails.pgpsi("intersect members", file)
        assert (outcome.answer, outcome.stderr) == (CLEAN, ""), file


def test_file_may_be_named_or_piped(emails: Database) -> None:
    (emails.scratch / "leads.csv").write_text(CLEAN)
    assert emails.pgpsi("intersect members leads.csv").answer == CLEAN
    assert emails.pgpsi("intersect members -", CLEAN).answer == CLEAN
    assert "absent.csv" in emails.pgpsi("intersect members absent.csv").error


def test_other_fields_come_back_whole(emails: Database) -> None:
    file = 'note,email,empty,null\n"a, ""b""\nc",ann@x.org,"",\n'
    assert emails.pgpsi("intersect members", file).answer == file


def test_every_line_of_a_list_is_a_key_but_for_a_header(emails: Database) -> None:
    assert emails.pgpsi("intersect members", "cy@x.org\nbo@x.org\n").answer == "cy@x.org\n"
    assert emails.pgpsi("intersect members", "mail\ncy@x.org\n").answer == "cy@x.org\n"
    assert emails.pgpsi("intersect members", " Email\ncy@x.org\n").answer == " Email\ncy@x.org\n"
    assert emails.pgpsi("intersect members", "email\n").answer == "email\n"


def test_key_option_overrides_the_name_of_the_index_column(emails: Database) -> None:
    file = "email,work\nann@x.org,bo@x.org\ndi@x.org,cy@x.org\n"
    assert emails.pgpsi("intersect members --key work", file).rows[1:] == [["di@x.org", "cy@x.org"]]


def test_missing_key_column_lists_the_columns(emails: Database) -> None:
    assert '"name", "mail"' in emails.pgpsi("count members", "name,mail\nAnn,ann@x.org\n").error
    assert '"name", "email"' in emails.pgpsi("count members --key mail", CLEAN).error
    assert 'no column "mail"' in emails.pgpsi("count members --key mail", "ann@x.org\n").error
    assert "--key names 2" in emails.pgpsi("count members --key name,email", CLEAN).error


def test_a_file_that_cannot_be_read_right_is_refused(emails: Database) -> None:
    for file, cause in [
        (b"email\r\nann@x.org\r\ncaf\xe9@x.org\r\n", "line 3 of standard input is not UTF-8"),
        (CLEAN.encode("utf-16-le"), "line 1 of standard input is not UTF-8"),
        (b'name,email\n"Bo,bo@x.org\nAnn,ann@x.org\n', "line 2 of standard input has a quote"),
        (b'name,email\n"B\no",b@x.org\nLee, Ann,ann@x.org\n', "line 4 of standard input has 3"),
        (b"email,email\na,b\n", "more than one column"),
        (b'{"email": "ann@x.org"}\n', "JSON"),
    ]:
        assert cause in emails.pgpsi("count members", file).error


def test_likely_misreadings_get_a_warning(emails: Database) -> None:
    assert "--key" in emails.pgpsi("count members", "name;mail\nAnn;ann@x.org\n").stderr
    padded = emails.pgpsi("count members", "name, email\nAnn, ann@x.org\n")
    assert "1 key with space at an end, first on line 2" in padded.stderr


def test_keys_of_another_type_are_counted_but_not_shown(db: Database) -> None:
    db.offer("k bigint", [[7], [120_000_000_000]])
    outcome = db.pgpsi("count members", "k\n7\nsecret\n1.2E+11\n")
    assert outcome.answer == "1\n"
    assert "2 keys could not be read and cannot match, first on line 3" in outcome.stderr
    assert "secret" not in outcome.stderr


def test_keys_that_cannot_be_normalised_are_counted(db: Database) -> None:
    db.offer_keys(["+14155552671", "n/a"], "WITH (normalize = 'phone')")
    outcome = db.pgpsi("count members", "+1 415 555 2671\nn/a\n")
    assert outcome.answer == "1\n"
    assert "1 key could not be normalized and cannot match, first on line 2" in outcome.stderr
