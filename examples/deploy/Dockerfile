# From the root of the checkout:
#   docker build -f examples/deploy/Dockerfile -t sluice .
#   docker run -p 127.0.0.1:8085:8085 -e SLUICE_TOKEN -v "$PWD/config:/etc/sluice:ro" -v sluice:/var/lib/sluice sluice
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 make install PREFIX=/out

FROM alpine:3
RUN adduser -D -H -u 10001 sluice && install -d -o sluice -m 700 /var/lib/sluice
COPY --from=build /out/bin/ /usr/local/bin/
USER 10001
VOLUME /var/lib/sluice
EXPOSE 8085
HEALTHCHECK CMD ["wget", "-q", "-O", "/dev/null", "http://127.0.0.1:8085/healthz"]
ENTRYPOINT ["sluice"]
CMD ["run", "-c", "/etc/sluice/sluice.yaml", "--listen", "0.0.0.0:8085", "--data-dir", "/var/lib/sluice"]
