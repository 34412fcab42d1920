package etcd_test

import (
	"net/url"
	"testing"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/warren-gateway/warren/config"
	"github.com/warren-gateway/warren/tenancy/storage/backend"
	"github.com/warren-gateway/warren/tenancy/storage/backend/backendtest"
	"github.com/warren-gateway/warren/tenancy/storage/etcd"
	"github.com/warren-gateway/warren/test/testetcd"
)

func TestTheEmbeddedEtcdKeepsTheContract(t *testing.T) {
	t.Parallel()
	backendtest.Run(t, func(t *testing.T) backend.Backend { return testetcd.Start(t) })
}

func TestAnOffsetKeepsTheContract(t *testing.T) {
	t.Parallel()
	backendtest.Run(t, func(t *testing.T) backend.Backend { return backend.Offset(testetcd.Start(t), 1<<50) })
}

func TestAnExternalEtcdKeepsTheContract(t *testing.T) {
	t.Parallel()
	backendtest.Run(t, func(t *testing.T) backend.Backend {
		settings := embed.NewConfig()
		settings.Dir, settings.ZapLoggerBuilder, settings.TickMs, settings.ElectionMs = t.TempDir(), embed.NewZapLoggerBuilder(zap.NewNop()), 10, 100
		settings.ListenPeerUrls, settings.ListenClientUrls, settings.EnableGRPCGateway = nil, []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}, false
		member, err := embed.StartEtcd(settings)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(member.Close)
		external, err := etcd.Connect(t.Context(), config.Replica{EtcdServers: []string{"http://" + member.Clients[0].Addr().String()}})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(external.Close)
		return external
	})
}
