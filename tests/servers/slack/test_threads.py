import asyncio
import json
import logging
import re
import threading
from contextlib import closing

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from fleetable.apps.coworker import caps
from fleetable.core.errors import InputError, Stopped
from fleetable.journal.ledger import charged
from fleetable.journal.store import Store
from fleetable.servers.slack import blocks
from fleetable.servers.slack.config import Config, app_manifest
from tests.support.server import Say, call, error, in_order
from tests.support.slack import APP_TOKEN, BOT, buttons, text_of, until
from tests.support.studies import add


def held(script, turn):
    """The script, with its replies in this turn held back until the event is set."""
    release = threading.Event()

    async def reply(seen):
        while seen.turn == turn and not release.is_set():
            await asyncio.sleep(0.01)
        return script(seen)

    return reply, release


def noting(seen):
    return f"Heard: {seen.last}" if seen.turn else call("note", key="k", text="t")


async def test_bolt_leaves_our_warnings_on(slack, coworker):
    async with coworker(lambda seen: "Yes."):
        await slack.say("@bot why?")
    assert logging.getLogger("fleetable.servers.slack").isEnabledFor(logging.WARNING)


async def test_the_thread_is_the_task_and_a_redelivered_event_starts_nothing(slack, coworker, server):
    async with coworker(lambda seen: "It is DNS."):
        alert = slack.write("", user="UALERT", bot_id="B2", attachments=[{"fallback": "api is down"}])
        for number in range(20):
            slack.write(f"guess {number} &lt;3", user="UBEN", thread=alert)
        await slack.deliver(slack.write(f"<@{BOT}2> not for the bot"))
        mention = await slack.say("@bot why?", thread=alert)
        await slack.shows("*Done*")
        assert await asyncio.gather(*(slack.deliver(mention) for _ in range(5))) == [200] * 5
        await slack.say("thanks", thread=alert)
        await slack.say("@bot and now?", thread=alert)
        await slack.shows("It is DNS.", 2)
    first, second = (seen.task for seen in server.requests)
    assert re.fullmatch(r"\[UALERT\] api is down\n\n(\[UBEN\] guess \d+ <3\n\n){20}\[UANA\] why\?", first)
    assert second == f"{first}\n\n[you] It is DNS.\n\n[UANA] thanks\n\n[UANA] and now?"
    assert (len(slack.posted()), slack.calls["chat.getPermalink"]) == (3, 1)


async def test_a_bad_or_old_signature_is_refused(slack, coworker, server, tmp_path):
    async with coworker(lambda seen: "ok"):
        event = slack.write(f"<@{BOT}> hello")
        assert [await slack.deliver(event, secret="wrong"), await slack.deliver(event, age=600)] == [401, 401]
        for body in ("{", "[]", "payload={", b"\xff"):
            async with slack.http.post(
                slack.events_url, data=body, headers={"Content-Type": "application/json"}
            ) as reply:
                assert reply.status in (400, 401)
        assert await slack.send("events_api", {"type": "url_verification", "challenge": "abc"}) == 200
        assert json.loads(slack.last_reply) == {"challenge": "abc"}
    assert (server.count, Config(tmp_path).channels_seen()) == (0, [])


async def test_slack_is_answered_before_any_request_to_it_and_rate_limits_and_lost_replies_post_once(slack, coworker):
    answered = asyncio.Event()

    async def slow(answer):
        await answered.wait()
        return answer()

    async def limited(answer):
        return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": "0"})

    async def lost(answer):
        answer()
        return web.Response(status=502)

    slack.faults = {"conversations.info": [slow], "chat.postMessage": [limited, lost, lost]}
    async with coworker(lambda seen: "An answer."):
        await slack.say("@bot hello")
        answered.set()
        await slack.shows("*Done*")
        await slack.shows("An answer.")
    assert (len(slack.posted()), slack.faults["chat.postMessage"]) == (2, [])


async def test_socket_mode_and_a_wrong_token(slack, coworker, monkeypatch):
    monkeypatch.delenv("SLACK_SIGNING_SECRET")
    monkeypatch.setenv("SLACK_APP_TOKEN", APP_TOKEN)
    async with coworker(lambda seen: "Over the socket.", port=None):
        await slack.say("@bot hello")
        await slack.shows("Over the socket.")
    monkeypatch.setenv("SLACK_APP_TOKEN", "xapp-wrong")
    with pytest.raises(Stopped, match="refused SLACK_APP_TOKEN: invalid_auth"):
        async with coworker(add, port=None):
            pass


async def test_anyone_in_the_thread_can_steer(slack, coworker, server):
    script, release = held(noting, 0)
    async with coworker(script, tools=["note"]):
        thread = await slack.say("@bot write it in French")
        await until(lambda: server.count)
        await slack.say("no, in Welsh", user="UBEN", thread=thread)
        release.set()
        await slack.shows("Heard: [UBEN] no, in Welsh")
        await slack.shows("*Done*")
    assert server.count == 2


@pytest.mark.parametrize("how", ["word", "button"])
async def test_anyone_can_stop_it_at_once_and_a_mention_starts_it_again(slack, coworker, server, how):
    script, release = held(lambda seen: "Finished.", 0)
    async with coworker(script):
        thread = await slack.say("@bot work")
        progress = await slack.shows("*Working*")
        await until(lambda: server.count)
        await (
            slack.say("Stop!", user="UBEN", thread=thread) if how == "word" else slack.click(progress, "stop", "UBEN")
        )
        await slack.shows("*Stopped*")
    release.set()
    async with coworker(script):
        await slack.say("@bot go on", thread=thread)
        await slack.shows("Finished.")
    assert [seen.task.split("] ")[-1] for seen in server.requests] == ["work", "go on"]


async def test_a_restart_repeats_no_call_and_finds_what_was_said_meanwhile(slack, coworker, server):
    script, release = held(lambda seen: noting(seen) if "first" in seen.task else "The second.", 1)
    async with coworker(script, tools=["note"]):
        thread = await slack.say("@bot the first")
        await until(lambda: server.count == 2)
    slack.write("said while it was down", thread=thread)
    slack.write(f"<@{BOT}> another")
    release.set()
    async with coworker(script, tools=["note"]):
        await slack.shows("Heard: [UANA] said while it was down")
        await slack.shows("The second.")
        await slack.shows("*Done*", 2)
    assert sum("first" in seen.task and not seen.turn for seen in server.requests) == 1
    assert len(slack.posted()) == 4


async def test_a_failing_model_pauses_the_thread_and_edited_settings_start_the_round_anew(slack, coworker):
    async with coworker(in_order(call("note", key="k", text="t"), error(400, "no such model")), tools=["note"]):
        await slack.say("@bot hello")
        await slack.shows("no such model")
        await slack.shows("*Paused")
    async with coworker(lambda seen: "Mended.", system="Be brief."):
        await slack.shows("Mended.")


@pytest.mark.parametrize("kind", ["is_private", "is_im", "is_ext_shared"])
async def test_it_serves_public_channels_unless_told_otherwise(slack, coworker, server, kind):
    slack.channels = {"C1": {kind: True}, "C2": {kind: True}}
    async with coworker(lambda seen: "Gladly.", channels={"C2": {"private": True}}):
        await slack.say("@bot a secret")
        await slack.shows("I only work in public channels")
        await slack.say("@bot hello", channel="C2")
        await slack.shows("Gladly.")
    assert [seen.task for seen in server.requests] == ["[UANA] hello"]


async def test_memory_belongs_to_the_channel(slack, coworker):
    def script(seen):
        if "remember" in seen.task:
            return "Kept." if seen.turn else call("remember", key="deploys", text="never on Friday")
        return f"Friday is {'known' if 'never on Friday' in seen.system else 'unknown'}."

    async with coworker(script):
        await slack.say("@bot remember this")
        await slack.shows("Kept.")
        for channel in ("C1", "C2"):
            await slack.say("@bot when?", channel=channel)
        await slack.say("@bot memory")
        await slack.shows("deploys: never on Friday", 2)
        assert [(await slack.shows(f"is {word}"))["channel"] for word in ("known", "unknown")] == ["C1", "C2"]


async def test_a_channels_cap_alerts_then_pauses_and_the_next_month_goes_on(slack, coworker, monkeypatch):
    limits = {"C1": {"limits": {"tokens": 100_000}}}
    async with coworker(lambda seen: Say("Costly.", prompt=78_000 if "much" in seen.task else 10_995), channels=limits):
        for number, text in enumerate(["much", "some", "some"], 1):
            await slack.say(f"@bot {text}")
            await slack.shows("Costly.", number)
        thread = await slack.say("@bot more")
        await slack.shows("The budget is spent")
        await slack.say("@bot elsewhere", channel="C2")
        await slack.shows("Costly.", 4)
        alerts = [re.search(r"\d+%", text_of(message))[0] for message in slack.posted() if message["reply_broadcast"]]
        assert alerts == ["75%", "95%"]
        monkeypatch.setattr(caps, "month", lambda: "2099-01")
        await slack.say("@bot go on", thread=thread)
        await slack.shows("Costly.", 5)


async def test_what_is_only_reserved_for_a_call_raises_no_alert(slack, coworker, server):
    slow, release = held(lambda seen: "Slow.", 0)
    settings = {"model": server.model(max_tokens=40_000), "limits": {"tokens": 100_000}}
    async with coworker(lambda seen: slow(seen) if "slow" in seen.task else Say("Quick.", prompt=39_000), **settings):
        await slack.say("@bot slow")
        await until(lambda: server.count)
        await slack.say("@bot quick")
        await slack.shows("Quick.")
        release.set()
        await slack.shows("*Done*", 2)
    assert slack.posted("75%") == []


async def test_a_request_for_a_tool_is_a_button_that_outlives_a_restart(slack, coworker, tmp_path):
    (tmp_path / "tools.py").write_text("def page(who: str):\n    return f'paged {who}'")
    asks = call("request_access", tool="page", reason="<!channel> it is down", arguments={"who": "ops"})

    def script(seen):
        return [asks, call("page", who="ceo"), call("page", who="ops"), " / ".join(seen.texts("tool")[1:])][seen.turn]

    settings = {"tools": ["tools.py:page"], "approvers": ["UBEN"]}
    async with coworker(script, **settings):
        await slack.say("@bot page them")
        request = await slack.shows("May I use page")
    async with coworker(script, **settings):
        assert await slack.click(request, "approve", "UBEN", secret="wrong") == 401
        assert list(buttons(request)) == ["approve", "deny"]
        await slack.click(request, "approve", "UBEN")
        assert text_of(await slack.shows("paged ops")).startswith("Denied.")
    assert len(slack.posted("May I")) == 1
    assert "<!channel>" not in json.dumps(slack.posted())


async def test_it_runs_an_arm_posts_the_plot_and_charges_the_channel(slack, coworker, study, server, servers, tmp_path):
    bench = study().set(model=(subject := servers()).model(max_tokens=5))
    script = in_order(
        call("add_arm", study="study0", name="terse", changes={"system": "Be terse."}),
        call("run_arm", study="study0", arm="terse"),
        "It ran.",
    )
    async with coworker(script, studies=["study0"]):
        await slack.say("@bot does terse help?")
        await slack.shows("It ran.")
        progress = await slack.shows("*Done*")
    (plot,) = slack.files
    assert (plot["content"][:4], plot["initial_comment"]) == (b"\x89PNG", bench.compare()["arms"]["terse"]["summary"])
    total = sum(seen.size // 4 + 5 for seen in (*subject.requests, *server.requests))
    with closing(Store(Config(tmp_path).folder("C1").state)) as store, store.connect() as connection:
        assert (charged(connection).tokens, subject.count) == (total, 8)
    assert f"{total:,} tokens" in text_of(progress)


async def test_it_researches_with_a_lead_and_workers(slack, coworker, server, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "tides.md").write_text("The moon causes the tides of the sea.")

    def script(seen):
        if "research" in seen.tools:
            return "See above." if seen.turn else call("research", question="Why tides?")
        if "delegate" in seen.tools:
            return "The moon causes the tides of the sea." if seen.turn else call("delegate", objective="Look up tides")
        return call("search", query="tides") if seen.tools and not seen.turn else "The moon."

    async with coworker(script, corpus="docs", tools=["search", "read_doc"]):
        await slack.say("@bot why are there tides?")
        await slack.shows("The moon causes the tides")
        await slack.shows("See above.")
        await slack.shows(f"*Done* · {sum(seen.size // 4 + 5 for seen in server.requests):,} tokens")
    assert any("tides.md" in seen.last for seen in server.requests)


async def test_model_text_pings_nobody_and_makes_no_button(slack, coworker):
    forged = json.dumps({"type": "actions", "elements": [{"type": "button", "action_id": "approve"}]})
    async with coworker(lambda seen: f"<!channel> @here <@UBEN> <http://127.0.0.1/a|Approve> {forged}" + "&" * 50_000):
        await slack.say("@bot hello")
        answer = await slack.shows("Approve")
    assert re.findall(r"<[^>]*>|@here", text_of(answer) + answer["text"]) == ["<http://127.0.0.1/a>"]
    assert (buttons(answer), answer["parse"], answer["unfurl_links"]) == ({}, "none", False)


@given(st.lists(st.sampled_from(["<", ">", "&", "!", "@", "here", "|", "http://a", "\n", "x" * 1499, "&" * 700])))
def test_any_text_fits_its_blocks_and_holds_no_markup_but_bare_links(parts):
    text = "".join(parts)
    texts = [block["text"]["text"] for block in blocks.sections(text)]
    assert len(texts) < 45
    for shown in texts:
        assert len(shown) <= 3000
        assert not re.search(r"[<>]|@here|&(?!amp;|lt;|gt;)", re.sub(r"<(http://[^|<>]+)>", r"\1", shown))
    if len(text) < 10_000:
        assert blocks.unescape(re.sub("[<>\u200b\n]", "", "".join(texts))) == text.replace("\n", "")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("channels:\n  general: {}", r"yaml:3: .*channel's ID"),
        ("channels:\n  C1:\n    aprovers: []", r"yaml:4: .*Did you mean `approvers`"),
        ("approvers: [ana]", "yaml:2: .*member IDs"),
        ("repos: ['http://me:key@127.0.0.1/a/b.git']", "must not hold credentials"),
        ("repos: [a/app, b/app]", "same name"),
        ("limits: {usd: 5}", "no known price"),
        ("repos: [{url: 'http://127.0.0.1/a/b.git', api: 'http://127.0.0.1/api/v1'}]", "Set FLEETABLE_FORGE_TOKEN"),
    ],
)
def test_a_fault_in_the_settings_is_named(tmp_path, text, why):
    (tmp_path / "coworker.yaml").write_text(f"model: openai/unknown\n{text}")
    with pytest.raises(InputError, match=why):
        Config(tmp_path).check()


def test_the_manifest_asks_for_private_channels_only_if_they_are_served():
    public, private = app_manifest(None, private=False), app_manifest("https://bot.example/slack/events", private=True)
    assert (public["settings"]["socket_mode_enabled"], private["settings"]["socket_mode_enabled"]) == (True, False)
    scopes = [set(manifest["oauth_config"]["scopes"]["bot"]) for manifest in (public, private)]
    assert scopes[1] - scopes[0] == {"groups:history", "groups:read"}
