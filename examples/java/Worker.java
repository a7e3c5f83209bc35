import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Savepoint;

/**
 * Works an inbox on PostgreSQL: adds each order to its customer's balance, once and in order.
 *
 * <p>Usage: java -cp postgresql.jar Worker.java QUEUE
 */
final class Worker {
  private static final long PAUSE_MILLIS = 200;

  private static final String TAKE = "SELECT * FROM rabbitmq_receive_record_take(?)";
  private static final String FINISH = "SELECT rabbitmq_receive_record_finish(?)";
  private static final String FAIL = "SELECT rabbitmq_receive_record_fail(?, ?)";
  // The JDK has no JSON reader, so the database reads the body.
  private static final String CHARGE =
      "INSERT INTO balances (customer, owed_cents)"
          + " SELECT * FROM json_to_record(?::json) AS placed (customer text, total_cents integer)"
          + " ON CONFLICT (customer)"
          + " DO UPDATE SET owed_cents = balances.owed_cents + excluded.owed_cents";

  private record Row(long id, String content) {}

  public static void main(String[] args) throws SQLException, InterruptedException {
    try (Connection database = DriverManager.getConnection(System.getenv("JDBC_URL"))) {
      database.setAutoCommit(false);
      while (true) {
        try {
          if (workOneRow(database, args[0])) {
            continue;
          }
        } catch (SQLException e) {
          // Such as a deadlock; the row comes again. Without a connection the rollback throws,
          // and ends the worker.
          System.err.println("rolling back: " + e);
          database.rollback();
        }
        Thread.sleep(PAUSE_MILLIS);
      }
    }
  }

  /** Tells whether there was one. It commits either way, since take may have parked others. */
  static boolean workOneRow(Connection database, String queue) throws SQLException {
    Row row = take(database, queue);
    if (row != null) {
      Savepoint beforeWork = database.setSavepoint();
      try {
        execute(database, CHARGE, row.content());
        execute(database, FINISH, row.id());
      } catch (SQLException | RuntimeException e) {
        System.err.println("row " + row.id() + " failed: " + e);
        database.rollback(beforeWork);
        execute(database, FAIL, row.id(), e.toString());
      }
    }
    database.commit();
    return row != null;
  }

  private static Row take(Connection database, String queue) throws SQLException {
    try (PreparedStatement statement = database.prepareStatement(TAKE)) {
      statement.setString(1, queue);
      try (ResultSet taken = statement.executeQuery()) {
        return taken.next() ? new Row(taken.getLong("id"), taken.getString("content")) : null;
      }
    }
  }

  private static void execute(Connection database, String sql, Object... values)
      throws SQLException {
    try (PreparedStatement statement = database.prepareStatement(sql)) {
      for (int i = 0; i < values.length; i++) {
        statement.setObject(i + 1, values[i]);
      }
      statement.execute();
    }
  }
}
