package testserver

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
)

// The kernel hands out no port in this range, so none is taken while its owner starts or restarts.
const firstPort, ports = 12_000, 20_000

// Test programs that run side by side start at different ports.
var portOffset, portsTried = rand.Int64N(ports), atomic.Int64{}

// FreePort returns a loopback port, never the same one twice, for a program that cannot choose one and report it.
func FreePort(t testing.TB) string {
	t.Helper()
	port, err := freePort()
	must(t, err)
	return port
}

func freePort() (string, error) {
	for tried := portsTried.Add(1); tried <= ports; tried = portsTried.Add(1) {
		port := strconv.FormatInt(firstPort+(portOffset+tried)%ports, 10)
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			return port, listener.Close()
		}
	}
	return "", errors.New("no loopback port is free")
}
