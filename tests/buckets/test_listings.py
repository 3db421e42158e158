"""Listings, in the many ways that servers write them."""

from urllib.parse import quote_plus
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langgraph_tigris._buckets.s3_listing import page
from langgraph_tigris._io.requests import ObjectMeta, Page

WHEN = "<LastModified>1970-01-01T00:01:40.500Z</LastModified>"
ENTRY = f"<Contents><Key>k</Key><Size>1</Size>{WHEN}</Contents>"
LAST = "<IsTruncated>false</IsTruncated>"


def listing(inner):
    return f'<?xml version="1.0"?>\n<ListBucketResult xmlns="urn:s3">{inner}</ListBucketResult>\n'.encode()


@given(
    keys=st.lists(st.text(st.sampled_from("a/!%+ &<>'\";é\xff😀"), min_size=1), max_size=4),
    encoded=st.booleans(),
    mark=st.sampled_from(['"', "&quot;", "&#34;", "&#x22;", ""]),
    gap=st.sampled_from(["", "\n  "]),
    order=st.permutations(range(6)),
)
def test_any_order_spacing_and_quoting(keys, encoded, mark, gap, order):
    def entry(key):
        fields = [f"<Key>{quote_plus(key) if encoded else escape(key)}</Key>", "<Size>12</Size>", WHEN]
        fields += [f"<ETag>{mark}ab-2{mark}</ETag>", "<Owner><ID>7</ID><DisplayName/></Owner>", "<StorageClass/>"]
        return gap.join(["<Contents>", *(fields[at] for at in order), "</Contents>"])

    more = "<IsTruncated>true</IsTruncated><NextContinuationToken>a+b&amp;c</NextContinuationToken>"
    xml = listing(gap.join([more, *map(entry, keys), "<EncodingType>url</EncodingType>" * encoded]))
    assert page(xml, 5) == Page([ObjectMeta(key, 12, "ab-2", 100.5) for key in keys], "a+b&c", 5)


def test_an_entry_needs_no_etag():
    assert page(listing(LAST + ENTRY), 5) == Page([ObjectMeta("k", 1, "", 100.5)], None, 5)


@pytest.mark.parametrize(
    "xml",
    [
        b"",
        b"\xff",
        b"<Error><Code>InternalError</Code></Error>",
        listing(ENTRY),
        listing("<IsTruncated>true</IsTruncated>"),
        listing(LAST + ENTRY)[:-5],
        listing(LAST + ENTRY.replace("</Contents>", "") + ENTRY),
        listing(LAST + ENTRY.replace("<Key>k</Key>", "")),
        listing(LAST + ENTRY.replace(">k<", "><![CDATA[k]]><")),
        listing(LAST + ENTRY.replace("<Size>1</Size>", "")),
        listing(LAST + ENTRY.replace(WHEN, "")),
    ],
)
def test_what_is_not_a_whole_listing_is_never_a_shorter_one(xml):
    with pytest.raises(ValueError, match=r"not a listing|invalid|Invalid"):
        page(xml, 5)
