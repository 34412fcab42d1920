package quota

import (
	"testing"

	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/test/testetcd"
)

func BenchmarkGuardCreateWithoutQuota(b *testing.B) {
	index := directory.New()
	data, err := storage.Open(b.Context(), testetcd.Start(b), storage.Options{Index: index.Index()})
	if err != nil {
		b.Fatal(err)
	}
	defer data.Close()
	index.Follow(data)
	manager, txn := &Manager{Store: data, Directory: index}, data.Begin()
	place := storage.Place{Collection: storage.Secrets.Collection, Cluster: "home", Namespace: "default", Name: "new"}
	for b.Loop() {
		if err := manager.GuardCreate(txn, place); err != nil {
			b.Fatal(err)
		}
	}
}
