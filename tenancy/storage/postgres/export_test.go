package postgres

// Migrations lets tests add a version to the schema.
var Migrations = &migrations
