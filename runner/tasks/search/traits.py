"""What the host knows of retrieval and ranking. Neither is inferred, as its models are for other tasks too."""

from runner.spec.task import TaskTraits


class RetrievalTraits(TaskTraits):
    implementation = "runner.tasks.search.retrieval:Retrieval"
    extra = "retrieval"
    own_keys = ("prefixes",)
    starter_keys = ('# prefixes = { query = "query: ", document = "passage: " }  # Default: the model\'s own.',)
    example_columns = '{ query = "query", document = "passage", label = "relevance" }'


class RankingTraits(TaskTraits):
    implementation = "runner.tasks.search.ranking:Ranking"
    heads = ("ForSequenceClassification",)
    extra = "retrieval"
    example_columns = RetrievalTraits.example_columns
