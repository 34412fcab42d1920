package config_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/warren-gateway/warren/config"
)

func parse(t *testing.T, args ...string) (config.Options, error) {
	t.Helper()
	var options config.Options
	flags := pflag.NewFlagSet("start", pflag.ContinueOnError)
	for _, topic := range config.FlagSets(&options) {
		flags.AddFlagSet(topic)
	}
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	return config.Complete(options)
}

func TestZeroOptionsAreTheDefaultsOfTheFlagsButForThePort(t *testing.T) {
	fromFlags, err := parse(t)
	if err != nil || fromFlags.RootDirectory != ".warren" || fromFlags.BindAddress != "127.0.0.1" || fromFlags.SecurePort != 6443 {
		t.Fatalf("with no flag: %+v, %v", fromFlags, err)
	}
	fromFlags.SecurePort = 0
	if fromZero, err := config.Complete(config.Options{}); err != nil || !reflect.DeepEqual(fromZero, fromFlags) {
		t.Errorf("from zero options: %+v, %v; want %+v", fromZero, err, fromFlags)
	}
}

func TestExternalURLLosesItsTrailingSlash(t *testing.T) {
	for given, want := range map[string]string{
		"https://warren.test/":          "https://warren.test",
		"HTTPS://warren.test:8443/api/": "https://warren.test:8443/api",
		"https://[::1]:6443":            "https://[::1]:6443",
	} {
		if got, err := parse(t, "--external-url="+given); err != nil || got.ExternalURL != want {
			t.Errorf("%s became %q, %v; want %q", given, got.ExternalURL, err, want)
		}
	}
}

func TestABadValueIsRefusedByItsFlag(t *testing.T) {
	for _, arg := range []string{
		"--bind-address=localhost",
		"--bind-address=127.0.0.1:6443",
		"--secure-port=-1",
		"--secure-port=65536",
		"--external-url=warren.test:6443",
		"--external-url=http://warren.test",
		"--external-url=https://",
		"--external-url=https://ann:secret@warren.test",
		"--external-url=https://warren.test?",
		"--external-url=https://warren.test:99999",
		"--external-url=https://wärren.test",
		"--external-url=https://warren.test//k8s",
		"--external-url=https://warren.test/k8s/..",
		"--tls-cert-file=only.crt",
		"--tls-private-key-file=only.key",
		"--tls-min-version=1.3",
		"--tls-cipher-suites=ROT13",
		"--tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
		"--tls-cipher-suites=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
	} {
		flag, _, _ := strings.Cut(arg, "=")
		if _, err := parse(t, arg); err == nil || !strings.Contains(err.Error(), flag) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want an error that names the flag and no password", arg, err)
		}
	}
}
