// Package etcd gives a server its etcd: the embedded one, a single member in
// this process that is reached by function calls instead of a socket, or an
// external cluster that replicas share. A write that has returned is on disk.
//
// It is not for use outside warren.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"
)

const (
	// maxRequestBytes fits an object of 1.5 MiB and the records written with it.
	maxRequestBytes  = 4 << 20
	electionPatience = 10 * time.Second
)

// Embedded is a running etcd.
type Embedded struct {
	cluster
	member     *embed.Etcd
	dir        string
	quotaBytes int64
	closeOnce  sync.Once
}

// Start runs an etcd with its data in dir, which it creates if need be, and
// returns once it takes requests. ctx bounds only the start. The caller must
// see to it that no other etcd uses dir.
func Start(ctx context.Context, dir string, quotaBytes int64) (*Embedded, error) {
	if err := createIfMissing(ctx, dir); err != nil {
		return nil, fmt.Errorf("cannot create etcd's data in %q: %w", dir, explainStart(dir, err))
	}
	if removeDrafts(dir); freeBytes(dir) < logFileBytes {
		return nil, fmt.Errorf("cannot start etcd in %q: %w", dir, errDiskFull)
	}
	if err := checkDatabase(datadir.ToBackendFileName(dir)); err != nil {
		return nil, err
	}
	if !wal.Exist(datadir.ToWALDir(dir)) { // etcd would begin another
		return nil, fmt.Errorf("cannot start etcd in %q: %w", dir, explainStart(dir, errShortLog))
	}
	if err := awaitUnlockedLog(ctx, dir); err != nil {
		return nil, fmt.Errorf("cannot start etcd in %q: %w", dir, err)
	}
	member, err := startMember(ctx, memberConfig(dir, errorLogger(dir)))
	if err != nil {
		return nil, fmt.Errorf("cannot start etcd in %q: %w", dir, explainStart(dir, err))
	}
	client := v3client.New(member.Server)
	e := &Embedded{cluster: cluster{client: client, transact: v3rpc.NewKVServer(member.Server).Txn}, member: member, dir: dir, quotaBytes: quotaBytes}
	if len(member.Server.Alarms()) > 0 { // from a release that let etcd keep the quota
		if err := e.disarm(ctx); err != nil {
			e.Close()
			return nil, fmt.Errorf("clearing etcd's alarm: %w", err)
		}
	}
	return e, nil
}

// createIfMissing makes a new member's data aside and moves it into dir once it
// is whole. An etcd that is interrupted on its very first start leaves a log
// with no member in it, and every later start would wait for ever for a leader.
func createIfMissing(ctx context.Context, dir string) error {
	if _, err := os.Stat(datadir.ToMemberDir(dir)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	staging := filepath.Join(dir, "staging")
	if err := os.RemoveAll(staging); err != nil {
		return err
	}
	member, err := startMember(ctx, memberConfig(staging, zap.NewNop()))
	if err != nil {
		return err
	}
	member.Close()
	if err := os.Rename(datadir.ToMemberDir(staging), datadir.ToMemberDir(dir)); err != nil {
		return err
	}
	parent, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close(), os.Remove(staging))
}

func startMember(ctx context.Context, settings *embed.Config) (member *embed.Etcd, err error) {
	defer func() {
		if reason := recover(); reason != nil { // which is how etcd refuses data that it cannot use
			err = fmt.Errorf("%w: %v", errDamaged, reason)
		}
	}()
	if member, err = embed.StartEtcd(settings); err != nil {
		return nil, err
	}
	// With a log that ends too soon, etcd waits for ever. A whole one is committed as soon as the member has elected itself.
	applied, _ := schema.ReadConsistentIndex(member.Server.Backend().ReadTx())
	for overdue := time.After(electionPatience); err == nil; {
		select {
		case <-member.Server.ReadyNotify():
			return member, nil
		case <-overdue:
			if member.Server.CommittedIndex() < applied {
				err = errShortLog
			}
		case <-member.Server.StopNotify():
			err = errors.New("it stopped before it was ready")
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	member.Close()
	return nil, err
}

// Client returns the one client of this etcd. It has no endpoints, and
// [Embedded.Close] closes it.
func (e *Embedded) Client() *clientv3.Client { return e.client }

// Close ends open watches and stops etcd. It may be called more than once.
func (e *Embedded) Close() {
	e.closeOnce.Do(func() {
		// Without a connection, the only error is that of the client's own cancelled context.
		_ = e.client.Close()
		e.member.Close()
	})
}

func memberConfig(dir string, logger *zap.Logger) *embed.Config {
	c := embed.NewConfig()
	c.Dir = dir
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger)

	// The advertised peer URL stays, as the member's name. Nothing listens on it or dials it.
	c.ListenPeerUrls, c.ListenClientUrls, c.AdvertiseClientUrls = nil, nil, nil

	// A lone member cannot lose an election, so a long timeout would only delay
	// the start, and log entries kept for slow followers would only take memory.
	c.TickMs, c.ElectionMs = 10, 100
	c.SnapshotCatchUpEntries = 1
	// A start reads the log since the last snapshot into memory, and an entry can take megabytes.
	c.SnapshotCount = 100
	c.MaxWalFiles = 1 // besides those that a start would need

	// The store keeps the quota and compacts. A full etcd would refuse to mark an object as deleted.
	c.QuotaBackendBytes = -1
	c.MaxRequestBytes = maxRequestBytes
	c.MaxTxnOps = 1024
	return c
}

// errorLogger drops etcd's warnings, which advise on flags and clusters that
// an embedded member does not have, and puts its errors in the server's log.
func errorLogger(dir string) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "message"})
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(errorLog{dir}), zap.ErrorLevel))
}

type errorLog struct{ dir string }

func (l errorLog) Write(line []byte) (int, error) {
	var cause error
	if freeBytes(l.dir) < logFileBytes { // another program has filled it, and this may be etcd's last line
		cause = errDiskFull
	}
	klog.ErrorS(cause, "The embedded etcd reports an error", "report", strings.TrimSpace(string(line)))
	return len(line), nil
}
