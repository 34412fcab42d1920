package serving

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"syscall"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/warren-gateway/warren/config"
)

// Listen takes the port that the options name.
func Listen(options config.Serving) (net.Listener, error) {
	address := net.JoinHostPort(options.BindAddress, strconv.Itoa(options.SecurePort))
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("the address %s is already in use: stop what listens there, or choose another --secure-port", address)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use --bind-address and --secure-port: %w", err)
	}
	return listener, nil
}

// LocalURL returns the URL at which this machine reaches a listener.
func LocalURL(listener net.Listener) *url.URL {
	address := *listener.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	return &url.URL{Scheme: "https", Host: address.String()}
}

// Hosts returns the DNS names and IP addresses by which clients may know a
// server. If it listens on every interface, they include this machine's.
func Hosts(options config.Serving) []string {
	hosts := []string{"localhost", "127.0.0.1", "::1"}
	if external, err := url.Parse(options.ExternalURL); err == nil && external.Host != "" {
		hosts = append(hosts, external.Hostname())
	}
	if options.ExternalHostname != "" {
		hosts = append(hosts, options.ExternalHostname)
	}
	if !net.ParseIP(options.BindAddress).IsUnspecified() {
		return append(hosts, options.BindAddress)
	}

	// A machine that will not tell its name or addresses is still reached by the hosts above.
	name, _ := os.Hostname()
	if name = strings.ToLower(name); len(validation.IsDNS1123Subdomain(name)) == 0 {
		hosts = append(hosts, name)
	}
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			hosts = append(hosts, network.IP.String())
		}
	}
	return hosts
}
