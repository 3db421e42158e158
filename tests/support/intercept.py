"""Seeing what a client would send, without sending it."""

from botocore.awsrequest import AWSResponse

from langgraph_tigris._buckets import s3_direct


def intercept(saver, answer):
    """Answers the saver's requests in place of the network, so that nothing is sent."""
    sent = []

    class Raw(bytes):
        def stream(self):
            yield bytes(self)

    def before_send(request, **_):
        sent.append(request)
        status, body = answer(request)
        return AWSResponse(request.url, status, {"Date": "Fri, 25 Dec 2026 00:00:00 GMT", "ETag": "e"}, Raw(body))

    def send(route, call, credentials):
        response = before_send(route.signed(call, credentials, "test"))
        return s3_direct.result(call, response.status_code, response.headers.items(), response.content)

    clients = saver._connection.driver.bucket.clients
    clients.sync().meta.events.register("before-send.s3", before_send)
    clients.pool.send = send
    return sent


EMPTY = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"
