package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// connectTimeout holds for each host, unless connect_timeout is set.
	connectTimeout = 5 * time.Second
	// The follower, the lease, and the questions for the revision and the status each use one at a time.
	controlConnections = 3
)

// settings reads the URL, the environment and the files that they name. Each new connection
// does so again, so that a password or certificate can be replaced while the server runs.
func (d *Database) settings() (*pgxpool.Config, error) {
	settings, err := pgxpool.ParseConfig(d.url)
	if malformed, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		malformed.ConnString = "" // pgx does not promise to find the password in it
		err = errors.New(strings.TrimPrefix(malformed.Error(), "cannot parse ``: "))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use PostgreSQL's URL and the PG* variables: %w", err)
	}
	c := settings.ConnConfig
	if c.Password == "" && strings.Contains(c.User, ":") { // every error would quote it
		return nil, errors.New("the user in PostgreSQL's URL holds a colon: encode the user and the password each by itself")
	}
	c.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe // a pooler may not know a prepared statement
	if c.ConnectTimeout == 0 {
		c.ConnectTimeout = connectTimeout
	}
	if c.ValidateConnect == nil { // of several hosts, the one that is the primary now
		c.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	if c.RuntimeParams["application_name"] == "" {
		c.RuntimeParams["application_name"] = "warren"
	}
	c.OnNotification = d.notified // or pgx would keep each
	return settings, nil
}

// connect returns a connection outside the pools.
func (d *Database) connect(ctx context.Context) (*pgx.Conn, error) {
	settings, err := d.settings()
	if err != nil {
		return nil, err
	}
	connection, err := pgx.ConnectConfig(ctx, settings.ConnConfig)
	if stateOf(err) == stateWrongPassword && settings.ConnConfig.Password == "" {
		return nil, fmt.Errorf("cannot connect to PostgreSQL: it asks for a password, and there is none in the URL, in PGPASSWORD, or on a line of %s that "+
			"matches the host, port, database and user; that file must have no byte order mark: %w", cmp.Or(os.Getenv("PGPASSFILE"), "~/.pgpass"), err)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot connect to PostgreSQL: %w", err)
	}
	return connection, nil
}

func hangUp(connection *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = connection.Close(ctx) // the socket is closed in any case
}

func (d *Database) openPools() (err error) {
	if d.commits, err = d.openPool(1, forCommits); err != nil {
		return err
	}
	if d.control, err = d.openPool(controlConnections, func(*pgconn.Config) {}); err != nil {
		return err
	}
	d.bulk, err = d.openPool(0, func(*pgconn.Config) {})
	return err
}

// openPool takes a size of zero from the URL's pool_max_conns.
func (d *Database) openPool(size int32, adapt func(*pgconn.Config)) (*pgxpool.Pool, error) {
	settings, err := d.settings()
	if err != nil {
		return nil, err
	}
	if size > 0 {
		settings.MaxConns, settings.MinConns, settings.MinIdleConns = size, 0, 0
	}
	settings.PingTimeout = time.Second
	settings.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
		current, err := d.settings()
		if err == nil {
			*c = *current.ConnConfig
			adapt(&c.Config)
		}
		return err
	}
	return pgxpool.NewWithConfig(d.life, settings)
}

// unreplicated marks a connection whose commit has not waited for the synchronous standby.
const unreplicated = "unreplicated"

// forCommits keeps pgx from cancelling a commit that it has given up on, which it does over a
// second connection. One that waits for a synchronous standby would show at once, and a failover could lose it.
func forCommits(c *pgconn.Config) {
	var connected atomic.Bool
	dial := c.DialFunc
	c.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if connected.Load() {
			return nil, errors.ErrUnsupported
		}
		return dial(ctx, network, address)
	}
	c.AfterConnect = func(context.Context, *pgconn.PgConn) error {
		connected.Store(true)
		return nil
	}
	c.OnNotice = func(connection *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.Routine == "SyncRepWaitForLSN" { // someone else has cancelled it, and PostgreSQL only warns
			connection.CustomData()[unreplicated] = true
		}
	}
}
