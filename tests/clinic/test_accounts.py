import subprocess
from datetime import timedelta

import pytest
from sqlalchemy import text

from interfraction.clinic import sign_ins
from interfraction.clinic.accounts import add_user, change_user
from interfraction.db import DatabaseError
from interfraction.db.access_models import Access
from interfraction.db.columns import now
from tests.kit.browsing import PASSWORD
from tests.kit.programs import COMMAND, assert_refused
from tests.kit.rows import all_rows


def test_five_wrong_passwords_lock_an_account_for_a_while(new_clinic, monkeypatch):
    database = (clinic := new_clinic("home")).database
    add_user(database, "test", "Zoë", Access.VIEWER, PASSWORD)
    assert [sign_ins.by_password(database, "zoe\u0308", word) for word in [*"abcde", PASSWORD]] == [None] * 6
    assert sign_ins.by_password(database, "mistyped secret", "") is None
    monkeypatch.setattr(sign_ins, "now", lambda: now() + timedelta(seconds=31))
    token = sign_ins.by_password(database, " zoe\u0308", PASSWORD)
    assert sign_ins.signed_in(database, token).user.name == "Zoë"
    stored = repr(all_rows(clinic))
    assert ("$argon2id$" in stored, [word in stored for word in (PASSWORD, token, "mistyped")]) == (True, [False] * 3)
    monkeypatch.setattr(sign_ins, "now", lambda: now() + timedelta(hours=13))
    assert sign_ins.signed_in(database, token) is None


def test_a_start_prints_a_link_only_until_there_is_an_administrator(clinic):
    database = clinic.database
    first, second = (sign_ins.start_link(database).partition("token=")[2] for _ in range(2))
    assert (sign_ins.by_link(database, first), sign_ins.signed_in(database, second)) == (None, None)
    assert sign_ins.signed_in(database, sign_ins.by_link(database, second)).user.may(Access.ADMIN)
    add_user(database, "setup", "chief", Access.ADMIN, PASSWORD)
    assert sign_ins.by_link(database, second) is None
    assert "token" not in sign_ins.start_link(database)
    token = sign_ins.by_password(database, "chief", PASSWORD)
    change_user(database, "chief", "chief", password="another password")
    assert sign_ins.signed_in(database, token) is None


@pytest.mark.parametrize("statement", ["UPDATE audit SET actor = 'another'", "DELETE FROM audit"])
def test_the_audit_trail_can_only_grow(new_clinic, statement):
    database = new_clinic("home").database
    add_user(database, "test", "one", Access.VIEWER, None)
    with pytest.raises(DatabaseError, match="append-only"), database.write() as session:
        session.execute(text(statement))


def test_the_users_command(clinic):
    def users(*words, typed=PASSWORD):
        command = [*COMMAND, "users", *words, "--home", clinic.home.path]
        return subprocess.run(command, input=f"{typed}\r\n", capture_output=True, text=True)

    assert_refused(users("add", "one", typed="short"), "10 to")
    assert users("add", "one", "--role", "reviewer").returncode == 0
    assert sign_ins.by_password(clinic.database, "one", PASSWORD)
    users("change", "ONE", "--disable")
    assert users("list").stdout.split()[-3:] == ["one", "reviewer", "disabled"]
