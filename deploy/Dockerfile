# Build from the repository's root: docker build -f deploy/Dockerfile -t outbox-relay .
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin outbox-relay
# The binary, the libraries that it links, and what name lookups, TLS and SQLite need.
RUN install -D target/release/outbox-relay /image/usr/local/bin/outbox-relay \
 && ldd target/release/outbox-relay | grep -o '/[^ ]*' | xargs cp --parents --target-directory /image \
 && cp --parents /etc/nsswitch.conf /etc/ssl/certs/ca-certificates.crt /image \
 && mkdir --mode 1777 /image/tmp

FROM scratch
COPY --from=build /image /
USER 65534:65534
ENV PATH=/usr/local/bin
ENV OUTBOX_HTTP__LISTEN=0.0.0.0:9672
# With a forgotten URL, the relay would look healthy on an empty SQLite file.
ENV OUTBOX_DATABASE__REQUIRE_URL=true
EXPOSE 9672
ENTRYPOINT ["outbox-relay"]
CMD ["run"]
