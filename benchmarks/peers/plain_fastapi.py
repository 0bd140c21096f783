"""What FastAPI gives without knowtrace: a route that only checks its body, and one with a commit for each request."""

import os
from typing import Any

import sqlalchemy as sa
from fastapi import FastAPI
from pydantic import BaseModel


class Ask(BaseModel):
    student_id: str
    question_id: str


class Asks(BaseModel):
    pairs: list[Ask]


class Answer(Ask):
    correct: bool


def application() -> FastAPI:
    url = sa.make_url(os.environ["PLAIN_DATABASE_URL"])
    is_sqlite = url.get_backend_name() == "sqlite"
    app, engine = FastAPI(), sa.create_engine(url if is_sqlite else url.set(drivername="postgresql+psycopg"))
    columns: list[Any] = [sa.Column("number", sa.Integer, primary_key=True), sa.Column("correct", sa.Boolean)]
    columns += [sa.Column("student_id", sa.Text, index=True), sa.Column("question_id", sa.Text)]
    answers = sa.Table("benchmark_answers", sa.MetaData(), *columns)
    if is_sqlite:  # as durable as knowtrace
        setup = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL"
        sa.event.listen(engine, "connect", lambda connection, _: connection.executescript(setup))
    answers.metadata.create_all(engine)

    @app.post("/nothing")
    async def nothing(asks: Asks) -> None:
        pass

    @app.post("/answers")
    def keep(answer: Answer) -> bool:
        with engine.begin() as connection:
            connection.execute(sa.insert(answers), dict(answer))
        return True

    return app
