"""Commands for the dashboard's accounts."""

import getpass
import sys
from enum import StrEnum
from typing import Annotated

import typer

from interfraction.cli.common import HomeOption, open_database, print_table
from interfraction.errors import InputError

app, users = typer.Typer(), typer.Typer(no_args_is_help=True, help="List, add and change the dashboard's accounts.")
app.add_typer(users, name="users")


class AccountRole(StrEnum):
    """These are the roles, repeated here so that `--help` need not import the database."""

    VIEWER = "viewer"
    REVIEWER = "reviewer"
    ADMIN = "admin"


def _password() -> str:
    """Asked for in a terminal, and else one line of standard input."""
    if sys.stdin.isatty():
        return typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    return sys.stdin.readline().rstrip("\r\n")


@users.command("list")
def list_(home: HomeOption = None) -> None:
    """List the accounts."""
    from interfraction.clinic.accounts import account_row, all_users

    with open_database(home).read() as session:
        print_table(("Name", "Role", "Signs in"), map(account_row, all_users(session)))


@users.command()
def add(
    name: str,
    role: AccountRole = AccountRole.VIEWER,
    oidc: Annotated[bool, typer.Option("--oidc", help="They sign in through the identity provider.")] = False,
    home: HomeOption = None,
) -> None:
    """Add an account. Its password is asked for, or read from standard input."""
    from interfraction.clinic.accounts import add_user
    from interfraction.db.access_models import Access

    add_user(open_database(home), getpass.getuser(), name, Access(role), None if oidc else _password(), oidc)
    print(f"Added, as {role}.")


@users.command()
def change(
    name: str,
    role: AccountRole | None = None,
    password: Annotated[bool, typer.Option("--password", help="Set a new password.")] = False,
    disable: Annotated[bool | None, typer.Option("--disable/--enable", help="Shut the account, or open it.")] = None,
    home: HomeOption = None,
) -> None:
    """Change an account's role or password, or disable it."""
    from interfraction.clinic.accounts import change_user
    from interfraction.db.access_models import Access

    if not (role or password) and disable is None:
        raise InputError("Give --role, --password, --disable or --enable.")
    new = _password() if password else None
    change_user(open_database(home), getpass.getuser(), name, Access(role) if role else None, new, disable)
    print("Changed.")


@users.command()
def link(name: str, home: HomeOption = None) -> None:
    """Print a link that signs in as an account for the next 24 hours."""
    from interfraction.clinic.sign_ins import link_for

    print(link_for(open_database(home), name, getpass.getuser()))
