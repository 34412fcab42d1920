package config

import (
	"errors"
	"fmt"
	"net/url"

	"github.com/spf13/pflag"
)

// Replica makes the server one of several on an etcd cluster, in place of the embedded etcd.
type Replica struct {
	// EtcdServers are the client URLs of the cluster's members.
	EtcdServers []string
	// EtcdCAFile verifies the members. EtcdCertFile and EtcdKeyFile identify the server to them.
	EtcdCAFile, EtcdCertFile, EtcdKeyFile string
}

func (r *Replica) flags() *pflag.FlagSet {
	flags := newFlagSet("Replica")
	flags.StringSliceVar(&r.EtcdServers, "etcd-servers", nil, "`URLs` of an etcd cluster to use in place of the embedded one, and to share with other replicas")
	flags.StringVar(&r.EtcdCAFile, "etcd-cafile", "", "`file` of the CA that verifies --etcd-servers")
	flags.StringVar(&r.EtcdCertFile, "etcd-certfile", "", "`file` of the client certificate for --etcd-servers")
	flags.StringVar(&r.EtcdKeyFile, "etcd-keyfile", "", "`file` of that certificate's private key")
	return flags
}

func (r *Replica) complete() error {
	withTLS := r.EtcdCAFile+r.EtcdCertFile+r.EtcdKeyFile != ""
	switch {
	case withTLS && len(r.EtcdServers) == 0:
		return errors.New("--etcd-cafile, --etcd-certfile and --etcd-keyfile need --etcd-servers")
	case (r.EtcdCertFile == "") != (r.EtcdKeyFile == ""):
		return errors.New("--etcd-certfile and --etcd-keyfile must be given together")
	}
	for _, server := range r.EtcdServers {
		parsed, err := url.Parse(server)
		if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
			return fmt.Errorf("--etcd-servers: %q is not a URL such as https://etcd.example.com:2379", server)
		}
		if withTLS && parsed.Scheme == "http" {
			return fmt.Errorf("--etcd-servers: %q would not use the TLS files that are given; write https://", server)
		}
	}
	return nil
}
