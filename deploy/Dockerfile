# From the repository's root: docker build -f deploy/Dockerfile -t hotwait .
# To pull no image, run `cargo xtask dist --image`, and add --build-context files=target/image.
FROM docker.io/library/rust:1.95-bookworm AS build
COPY . /src
WORKDIR /src
RUN cargo xtask dist --image

FROM scratch AS files
COPY --from=build /src/target/image /

FROM scratch
COPY --from=files / /
ENV PATH=/usr/local/bin:/bin
WORKDIR /out
ENTRYPOINT ["hotwait"]
