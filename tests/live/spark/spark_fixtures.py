"""One Spark with two executor processes, and a primary with two standbys, for all of the tests."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pyspark
import pytest
from pyspark.sql import SparkSession

from harness import Database
from servers import copy_of
from spark_owner import PASSWORD, TABLES, Owner

LOGGING = """
rootLogger.level = info
rootLogger.appenderRef.file.ref = file
appender.file.type = File
appender.file.name = file
appender.file.fileName = {home}/written/java.log
appender.file.layout.type = PatternLayout
appender.file.layout.pattern = %d %p %c: %m%n%ex
"""


@pytest.fixture(scope="session")
def home(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Spark's. All its logs are under `written` and `work`."""
    home = tmp_path_factory.mktemp("spark")
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    for name in ("conf", "written/events"):
        (home / name).mkdir(parents=True)
    (home / "RELEASE").touch()
    (home / "conf/log4j2.properties").write_text(LOGGING.format(home=home))
    return home


@pytest.fixture(scope="session")
def spark(home: Path) -> Iterator[SparkSession]:
    py4j = logging.getLogger("py4j")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.master.rest.enabled": "false",
        "spark.local.dir": str(home / "local"),
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": str(home / "written/events"),
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "America/Los_Angeles",
        "spark.sql.warehouse.dir": str(home / "warehouse"),
        # The jobs are short, and Java's slower compiler would take most of their time.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", str(home))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        builder = SparkSession.builder.master("local-cluster[2,1,1024]")
        session = builder.config(map=dict(settings)).getOrCreate()
        py4j.setLevel(logging.DEBUG)
        py4j.propagate = False
        py4j.addHandler(logging.FileHandler(home / "written/py4j.log"))
        yield session
        session.stop()


@pytest.fixture(scope="session")
def servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Owner]:
    cluster = Database("postgres", tmp_path_factory.mktemp("owner"))
    with ExitStack() as running:
        primary = running.enter_context(copy_of(cluster, "primary"))
        db = primary.db
        db.sql("CREATE EXTENSION pg_psi; GRANT CREATE ON SCHEMA public TO owner", user="postgres")
        db.sql("SELECT psi.create_partner('agency', %s)", PASSWORD, user="postgres")
        db.sql(TABLES)
        rules = "local all agency scram-sha-256\nlocal all all trust\nlocal replication all trust\n"
        (primary.directory / "pg_hba.conf").write_text(rules)
        primary.control("reload")
        logged = "log_statement = all\nlog_parameter_max_length = 0"
        standbys = [running.enter_context(copy_of(db, name, logged, True)) for name in "ab"]
        yield Owner(primary, standbys)


@pytest.fixture
def owner(servers: Owner) -> Owner:
    """It grants every query on `sales`, exactly."""
    servers.grant("sales")
    return servers
