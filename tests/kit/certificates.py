"""A certificate authority of the tests' own."""

from tests.kit.programs import run


def authority(folder, *names):
    """Writes ca.pem, and NAME.pem with NAME.key for each name, all valid for 127.0.0.1."""
    folder.mkdir(parents=True, exist_ok=True)

    def issue(name, *options):
        files = "-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem"
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}", *files, *options)

    issue("ca", "-addext", "keyUsage=keyCertSign")
    for name in names:
        signed = "-CA", folder / "ca.pem", "-CAkey", folder / "ca.key"
        issue(name, *signed, "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE")
    return folder


def tls_settings(folder):
    return f'[tls]\ncertificate = "{folder}/node.pem"\nkey = "{folder}/node.key"\ntrusted = "{folder}/ca.pem"\n'
