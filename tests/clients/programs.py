"""How each test program is started. `make test-clients` builds those in Java and Go."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
INTERPRETERS = {".py": sys.executable, ".js": "node", ".rb": "ruby"}
# These programs end before the optimizing compiler would pay off.
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def command_for(program):
    """Takes a script's path, `go/<library>`, or the name of a Java class."""
    if interpreter := INTERPRETERS.get(Path(program).suffix):
        return [interpreter, HERE / program]
    if program.startswith("go/"):
        return [HERE / "go/target/clients", Path(program).name]
    return [*JAVA, "-cp", f"{HERE}/java/target/clients.jar:{HERE}/java/target/dependency/*", program]


@contextlib.contextmanager
def started(program, *arguments):
    """In a process group of its own, so that its workers end with it."""
    command = [*command_for(program), *arguments]
    environment = {**os.environ, "PYTHONPATH": str(HERE.parent)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
