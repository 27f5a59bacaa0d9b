# From the repository's root: docker build -f deploy/Dockerfile -t hotwait .
FROM rust:1.95-bookworm AS build
COPY . /src
RUN cargo install --locked --path /src/profiler --root /installed

FROM debian:bookworm-slim
# For debuginfod servers behind https.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /installed/bin/hotwait /usr/local/bin/
WORKDIR /out
ENTRYPOINT ["hotwait"]
