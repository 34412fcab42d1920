package quota

import (
	"testing"

	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/test/testetcd"
)

func BenchmarkGuardCreateWithoutQuota(b *testing.B) {
	data, err := storage.Open(b.Context(), testetcd.Start(b), storage.Options{})
	if err != nil {
		b.Fatal(err)
	}
	defer data.Close()
	manager, txn := &Manager{Store: data}, data.Begin()
	place := storage.Place{Collection: storage.Secrets.Collection, Cluster: "home", Namespace: "default", Name: "new"}
	for b.Loop() {
		if err := manager.GuardCreate(txn, place); err != nil {
			b.Fatal(err)
		}
	}
}
