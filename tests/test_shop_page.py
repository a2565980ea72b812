"""The page on running a shop: its commands and its service, on a made-up log and on loopback."""

import http.client
import json
import re
import shlex
import threading
from pathlib import Path

import pandas as pd
import pytest

import jaxemf
from jaxemf.cli import main
from tests.data.test_events import LOG
from tests.test_pages import ROOT, code_of

PAGE = ROOT / "docs" / "shop.md"


def run(block):
    for line in block.splitlines():
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line)[1:])
        assert stopped.value.code == 0, line


def test_a_raw_log_becomes_a_service_that_follows_the_nightly_update(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    log = LOG.assign(StockCode="P" + LOG["StockCode"].astype(str)).sort_values("InvoiceDate")
    log[:-50].to_csv("orders.csv", index=False)
    pd.concat([log[-60:], log[-9:].assign(CustomerID=500, Quantity=1)]).to_csv(
        "today.csv", index=False
    )
    Path("new-products.csv").write_text("StockCode,Description\nP900,New teapot\n")
    Path("leavers.txt").write_text("7\n9999\n")
    Path("stock.csv").write_text("sku,left\nP101,4\nP102,1\nP900,9\nP901,2\n")
    once, nightly = re.findall(r"```sh\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    run(once)

    service = {"__name__": "service"}
    exec(code_of(PAGE)[0], service)
    with service["ThreadingHTTPServer"](("127.0.0.1", 0), service["Handler"]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def get(path):
            connection = http.client.HTTPConnection(*server.server_address)
            connection.request("GET", path)
            with connection.getresponse() as reply:
                return reply.status, json.load(reply)

        def is_personal(user):
            return "ot personal" not in get(f"/for?user={user}")[1][0]["explanation"]

        try:
            assert (is_personal(7), is_personal(500)) == (True, False)
            capsys.readouterr()
            run(nightly)
            assert {*re.findall(r",(P\d+),", capsys.readouterr().out)} == {"P101", "P102"}
            assert (is_personal(7), is_personal(500)) == (False, True)
            expected = jaxemf.load("shop.jaxemf").recommend_for(["P103", "P105"], 5)
            status, rows = get("/basket?item=P103&item=unheard-of&item=P105")
            assert (status, [row["item"] for row in rows]) == (200, expected["item"].tolist())
            assert get("/for?user=ann")[0] == 400
        finally:
            server.shutdown()
    assert len(jaxemf.load("public.jaxemf").recommend_for(["P103"])) == 10
