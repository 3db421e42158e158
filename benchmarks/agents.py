"""What people really run: LangChain's agent and deepagents, with a model that follows a script."""

from deepagents import create_deep_agent
from deepagents.backends import StoreBackend
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from benchmarks.harness import OURS, POSTGRES, backend, median, metered, on, open_saver, prose, user
from benchmarks.items import cold_store, open_store

TURNS, FILES = 5, 300


class Scripted(BaseChatModel):
    """Answers in 250 words, after one call of `look_up` if `calls_tool` is set."""

    calls_tool: bool

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        step = str(len(messages))
        if self.calls_tool and messages[-1].type == "human":
            reply = AIMessage("", tool_calls=[{"name": "look_up", "args": {"topic": step}, "id": step}])
        else:
            reply = AIMessage(prose(step, 250))
        return ChatResult(generations=[ChatGeneration(message=reply)])


def look_up(topic: str) -> str:
    """Give 100 words on a topic."""
    return prose(topic, 100)


def _turn(wire, agent, thread_id, durability, messages_a_turn):
    def talk(turn):
        state = agent.invoke(user(turn), on(thread_id), durability=durability)
        assert len(state["messages"]) == messages_a_turn * (turn + 1)

    talk(0)
    return median(metered(wire, talk, turn) for turn in range(1, TURNS + 1))


def _agents(name):
    card = {}
    with backend(name) as (wire, _), open_saver(name, wire.port) as saver:
        for kind, create in {"create_agent": create_agent, "deepagents": create_deep_agent}.items():
            for calls_tool in (False, True):
                agent = create(Scripted(calls_tool=calls_tool), [look_up], checkpointer=saver)
                for durability in ("sync", "async", "exit"):
                    work = f"{kind}, {'a tool call' if calls_tool else 'no tool call'}, {durability}"
                    card[work] = _turn(wire, agent, work, durability, 4 if calls_tool else 2)
    return card


def agents():
    """The median of turns 2 to 6, in each durability mode."""
    return {name: _agents(name) for name in (OURS, POSTGRES)}


def _files(store):
    return StoreBackend(store=store, namespace=lambda _: ("files",))


def _ls(store):
    assert len(_files(store).ls("/").entries) == FILES


def deepagents_ls():
    """`ls` through deepagents' store backend, over files of 200 words that it wrote one by one."""
    cards = {}
    for name in (OURS, POSTGRES):
        with backend(name) as (wire, _), open_store(name, wire.port, index=None) as store:
            store.setup()
            for number in range(FILES):
                _files(store).write(f"/{number}.md", prose(number, 200))
            cards[name] = {f"{FILES} files, cold": cold_store(name, wire, _ls, index=None)}
    return cards
