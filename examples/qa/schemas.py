from pydantic import BaseModel, Field


class QAPair(BaseModel):
    question: str = Field(description="As a reader would ask it, making sense without the page.")
    answer: str = Field(description="One or two sentences.")


class QAPairs(BaseModel):
    pairs: list[QAPair] = Field(max_length=12)
