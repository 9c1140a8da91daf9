"""Java programs for tests: class paths from Maven, cached outside the checkout, and their processes."""

import hashlib
import os
import shutil
import subprocess
import time
from pathlib import Path

from tests.servers import unavailable
from triage.stack.programs import cache_dir

PROJECTS = Path(__file__).parents[1] / "interop"
BUILD_CLASSPATH = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath"
# These processes live for seconds, so starting quickly matters more than running quickly.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xshare:auto")


def classpath(project):
    """The libraries of a Maven project in tests/interop, and its own classes."""
    for program in ("java", "javac", "mvn"):
        if not shutil.which(program):
            unavailable(f"{program} is not installed; Apache Kafka and Spring need a JDK 17+ and Maven")
    pom, sources = PROJECTS / project / "pom.xml", sorted((PROJECTS / project).rglob("*.java"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in (pom, *sources))).hexdigest()[:12]
    folder = cache_dir() / "java" / f"{project}-{digest}"
    done = folder / "classpath"
    if not (done.exists() and all(Path(part).exists() for part in done.read_text().split(os.pathsep))):
        _build(pom, sources, folder).replace(done)
    return f"{done.read_text()}{os.pathsep}{folder}"


def _build(pom, sources, folder):
    folder.mkdir(parents=True, exist_ok=True)
    listing = folder / f"classpath.{os.getpid()}"
    command = ["mvn", "-B", "-q", "-f", pom, BUILD_CLASSPATH, f"-Dmdep.outputFile={listing}"]
    maven = subprocess.run(command, capture_output=True, text=True, timeout=280)
    if maven.returncode:
        unavailable(f"Maven could not fetch the libraries of {pom}: {maven.stdout[-500:]}")
    if sources:
        command = ["javac", "-parameters", "-cp", listing.read_text(), "-d", folder, *sources]
        subprocess.run(command, check=True, timeout=120)
    return listing


class JavaProcess:
    def __init__(self, project, arguments, log, flags=(*QUICK_START, "-Xmx256m")):
        self.log = Path(log)
        command = ["java", *flags, "-cp", classpath(project), *map(str, arguments)]
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT
            )

    def wait_for(self, words, seconds=120):
        """Wait until the process has logged these words."""
        deadline = time.monotonic() + seconds
        while words not in (logged := self.log.read_text(errors="replace")):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Java never logged {words!r}:\n{logged[-3000:]}")
            time.sleep(0.1)

    def kill(self):
        self.process.kill()
        self.process.wait(30)
