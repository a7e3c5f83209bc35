import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;

/** Usage: java -cp postgresql.jar PlaceOrder.java CUSTOMER TOTAL_CENTS. */
final class PlaceOrder {
  // The JDK has no JSON writer, so the database writes the body.
  private static final String INSERT_ORDER =
      "INSERT INTO orders (customer, total_cents) VALUES (?, ?) RETURNING to_json(orders)";
  private static final String INSERT_MESSAGE =
      "INSERT INTO rabbitmq_send_record (exchange, routing_key, ordering_key, content)"
          + " VALUES ('orders', 'order.placed', ?, ?)";

  public static void main(String[] args) throws SQLException {
    try (Connection database = DriverManager.getConnection(System.getenv("JDBC_URL"))) {
      placeOrder(database, args[0], Integer.parseInt(args[1]));
    }
  }

  static void placeOrder(Connection database, String customer, int totalCents) throws SQLException {
    database.setAutoCommit(false);
    try (PreparedStatement order = database.prepareStatement(INSERT_ORDER);
        PreparedStatement message = database.prepareStatement(INSERT_MESSAGE)) {
      order.setString(1, customer);
      order.setInt(2, totalCents);
      try (ResultSet placed = order.executeQuery()) {
        placed.next();
        message.setString(1, customer);
        message.setString(2, placed.getString(1));
      }
      message.executeUpdate();
      database.commit();
    } catch (SQLException | RuntimeException e) {
      database.rollback();
      throw e;
    }
  }
}
