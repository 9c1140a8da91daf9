"""What a company puts in front of the product and of its database: nginx and PgBouncer."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

from dlq.testing.rigs import wait_for
from tests.servers import unavailable

NGINX = """
daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder};
    fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {certificates.server}; ssl_certificate_key {certificates.server_key};
        location / {{ return 418; }}
        location {path}/ {{
            proxy_pass {target};
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-Proto $scheme;
        }}
    }}
}}
"""
PGBOUNCER = """
[databases]
by_transaction = host={host} dbname={database} pool_mode=transaction pool_size=5
by_session = host={host} dbname={database} pool_mode=session pool_size=80
one_session = host={host} dbname={database} pool_mode=session pool_size=1
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = {folder}/users
max_client_conn = 200
; Each transaction then gets another session, so whatever relies on keeping one fails at once.
server_round_robin = 1
server_login_retry = 1
"""


def nginx(folder, port, path, target, certificates):
    """Serve `path` over HTTPS, and answer 418 elsewhere. A `target` that ends with a slash strips the path."""
    (folder / "nginx.conf").write_text(NGINX.format_map(locals()))
    return _listening(port, "nginx", "-e", "stderr", "-c", folder / "nginx.conf")


def pgbouncer(folder, port, host, database):
    """Offer one database as `by_transaction`, as `by_session`, and as `one_session`, which one client fills."""
    (folder / "pgbouncer.ini").write_text(PGBOUNCER.format_map(locals()))
    (folder / "users").write_text('"owner" ""\n')
    for name in ("pgbouncer.ini", "users"):
        (folder / name).chmod(0o644)
    user = ["--user=nobody"] if os.geteuid() == 0 else []
    return _listening(port, "pgbouncer", "--quiet", *user, folder / "pgbouncer.ini")


@contextmanager
def _listening(port, name, *arguments):
    if not (program := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
        unavailable(f"{name} is not installed")

    def accepts():
        assert process.poll() is None, f"{name} has ended"
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([program, *arguments]) as process:
        try:
            wait_for(accepts, what=name)
            yield
        finally:
            process.kill()
