package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"

	"github.com/spf13/pflag"
)

// DefaultPostgresQuota is the default of [Replica].PostgresQuota.
const DefaultPostgresQuota = 64 << 30

// Replica makes the server one of several on an etcd cluster or a PostgreSQL database, in place of the embedded etcd.
type Replica struct {
	// EtcdServers are the client URLs of the cluster's members.
	EtcdServers []string
	// EtcdCAFile verifies the members. EtcdCertFile and EtcdKeyFile identify the server to them.
	EtcdCAFile, EtcdCertFile, EtcdKeyFile string
	// PostgresURL names the database. The PG* variables and the password file give what it leaves out.
	PostgresURL string
	// PostgresQuota is how many bytes of rows it may hold.
	PostgresQuota int64
	// SharedIdentity keeps the CA and the admin's token in that database, so that all replicas have the same.
	SharedIdentity bool
}

// IsShared reports whether a database other than the embedded etcd is named.
func IsShared(r Replica) bool { return len(r.EtcdServers) > 0 || r.PostgresURL != "" }

func (r *Replica) flags() *pflag.FlagSet {
	flags := newFlagSet("Replica")
	flags.AddFlagSet(DatabaseFlags(r, ""))
	r.PostgresQuota = DefaultPostgresQuota
	flags.Var((*quantity)(&r.PostgresQuota), "postgres-quota", "`quantity` of data that PostgreSQL may hold, with the past five minutes' revisions; keep it well below the disk's size")
	flags.BoolVar(&r.SharedIdentity, "shared-identity", false, "keep the CA and the admin's token in the database, so that one kubeconfig works at every replica")
	return flags
}

// DatabaseFlags returns the flags that name a shared database, each with a prefix.
func DatabaseFlags(r *Replica, prefix string) *pflag.FlagSet {
	flags := newFlagSet("")
	flags.StringSliceVar(&r.EtcdServers, prefix+"etcd-servers", nil, "`URLs` of an etcd cluster to use in place of the embedded one, and to share with other replicas")
	flags.StringVar(&r.EtcdCAFile, prefix+"etcd-cafile", "", "`file` of the CA that verifies --"+prefix+"etcd-servers")
	flags.StringVar(&r.EtcdCertFile, prefix+"etcd-certfile", "", "`file` of the client certificate for --"+prefix+"etcd-servers")
	flags.StringVar(&r.EtcdKeyFile, prefix+"etcd-keyfile", "", "`file` of that certificate's private key")
	flags.Func(prefix+"postgres-url", "`URL` of a PostgreSQL database to use likewise; the PG* variables and the password file give what it leaves out", func(url string) error {
		if r.PostgresURL = url; url == "" { // as from a variable that is not set, which must not lead to a new, embedded database
			return errors.New("to take everything from the PG* variables, write postgres://")
		}
		return nil
	})
	return flags
}

func (r *Replica) complete() error {
	if r.PostgresQuota = cmp.Or(r.PostgresQuota, DefaultPostgresQuota); r.PostgresQuota < 0 {
		return fmt.Errorf("--postgres-quota: %d is negative", r.PostgresQuota)
	}
	if r.SharedIdentity && !IsShared(*r) {
		return errors.New("--shared-identity is for replicas, and needs --etcd-servers or --postgres-url")
	}
	return CheckDatabase(*r, "")
}

// postgresURL matches those in which no part of a password can pass for a host, a database or a parameter, which errors name.
var postgresURL = regexp.MustCompile(`^postgres(ql)?://([^@/?]*@)?[^@?]*(\?([\w.]+=[^@&=]*(&|$))*)?$`)

// CheckDatabase reports the first of the [DatabaseFlags] that cannot work.
func CheckDatabase(r Replica, prefix string) error {
	flag := "--" + prefix
	withTLS := r.EtcdCAFile+r.EtcdCertFile+r.EtcdKeyFile != ""
	switch {
	case r.PostgresURL != "" && len(r.EtcdServers) > 0:
		return fmt.Errorf("%[1]setcd-servers and %[1]spostgres-url name two databases; give one", flag)
	case r.PostgresURL != "" && !postgresURL.MatchString(r.PostgresURL):
		return errors.New(flag + "postgres-url is not a URL such as postgres://warren@db.example.com/warren?sslmode=verify-full; " +
			"within a password or another value, write @ / ? & = as %40 %2F %3F %26 %3D")
	case withTLS && len(r.EtcdServers) == 0:
		return fmt.Errorf("%[1]setcd-cafile, %[1]setcd-certfile and %[1]setcd-keyfile need %[1]setcd-servers", flag)
	case (r.EtcdCertFile == "") != (r.EtcdKeyFile == ""):
		return fmt.Errorf("%[1]setcd-certfile and %[1]setcd-keyfile must be given together", flag)
	}
	for _, server := range r.EtcdServers {
		parsed, err := url.Parse(server)
		if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
			return fmt.Errorf("%setcd-servers: %q is not a URL such as https://etcd.example.com:2379", flag, server)
		}
		if withTLS && parsed.Scheme == "http" {
			return fmt.Errorf("%setcd-servers: %q would not use the TLS files that are given; write https://", flag, server)
		}
	}
	return nil
}
