# Build from the repository's root: docker build -f deploy/Dockerfile .
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/outbox-relay /usr/local/bin/
USER 65534:65534
ENV OUTBOX_HTTP__LISTEN=0.0.0.0:9672
EXPOSE 9672
ENTRYPOINT ["outbox-relay"]
CMD ["run"]
