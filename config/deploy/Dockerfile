# From the top of a checkout:
#   docker build -f config/deploy/Dockerfile --build-arg VERSION=v1.2.3 -t warren .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
# Named one by one, so that no root directory with its keys gets into a layer.
COPY cmd cmd
COPY config config
COPY openapi openapi
COPY server server
COPY tenancy tenancy
COPY virtual virtual
ARG TARGETARCH VERSION=devel
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags="-s -w -X main.release=$VERSION" -o /image/warren ./cmd/warren \
 && install -d -o 65532 -g 65532 -m 700 /image/data \
 && install -d -m 1777 /image/tmp \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt

FROM scratch
COPY --from=build /image /
USER 65532:65532
VOLUME /data
EXPOSE 6443
ENTRYPOINT ["/warren"]
CMD ["start", "--root-directory=/data", "--bind-address=0.0.0.0"]
